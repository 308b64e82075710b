name: dsmil
family: instance
_target_: mil.aggregators.dsmil.DSMIL
query: 128
instance_weight: 0.5  # 0 trains it as the aggregation study did
