name: gtp
family: graph
_target_: mil.aggregators.gtp.GTP
hidden: 64
clusters: 100
neighbours: 8
pooling_weight: 1.0
