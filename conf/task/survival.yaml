# @package _global_
task:
  _target_: mil.tasks.survival.Survival
  bins: 4

# Events are few, and the usual 40 epochs overfit them. These tied for best on tuning folds of TCGA kidney.
trainer:
  max_epochs: 10
optimizer:
  lr: 3.0e-5
