name: patchgcn
family: graph
_target_: mil.aggregators.patchgcn.PatchGCN
hidden: 128
layers: 3
neighbours: 8
dropout: 0.25
