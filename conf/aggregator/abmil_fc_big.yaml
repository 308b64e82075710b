name: abmil_fc_big
family: attention
_target_: mil.aggregators.abmil.ABMILFC
hidden: 512
gate: 384
dropout: 0.25
