name: mean
family: pooling
_target_: mil.aggregators.pooling.MeanPooling
