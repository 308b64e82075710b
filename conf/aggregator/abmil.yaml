name: abmil
family: attention
_target_: mil.aggregators.abmil.ABMIL
hidden: 512
gate: 384
dropout: 0.0
