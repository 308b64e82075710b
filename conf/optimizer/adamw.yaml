lr: 5.0e-4
final_lr: 1.0e-6
warmup: 0.25  # share of all steps
weight_decay: 0.04
final_weight_decay: 0.4
