# @package _global_
task:
  _target_: mil.tasks.survival.Survival
  bins: 4

# Events are few, and the usual 40 epochs overfit them. These did best on tuning folds of TCGA kidney.
trainer:
  max_epochs: 5
optimizer:
  lr: 1.0e-4
