name: transmil
family: transformer
_target_: mil.aggregators.transmil.TransMIL
dropout: 0.1
