name: clam_mb
family: instance
_target_: mil.aggregators.clam.CLAM
branch_per_class: true
gate: 256
dropout: 0.0
instance_weight: 0.3  # 0 trains it as the aggregation study did
instances: 8
subtyping: null       # null: true when there are over two classes
