name: max
family: pooling
_target_: mil.aggregators.pooling.MaxPooling
