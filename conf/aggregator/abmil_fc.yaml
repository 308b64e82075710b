name: abmil_fc
family: attention
_target_: mil.aggregators.abmil.ABMILFC
hidden: 512
gate: 256
dropout: 0.25
