name: varmil
family: attention
_target_: mil.aggregators.varmil.VarMIL
hidden: 512
