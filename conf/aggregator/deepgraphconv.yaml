name: deepgraphconv
family: graph
_target_: mil.aggregators.deepgraphconv.DeepGraphConv
hidden: 256
layers: 3
neighbours: 8
dropout: 0.25
