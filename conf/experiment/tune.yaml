# @package _global_
# Try hyper-parameters on the tuning fold. Then train the scored folds with tuned=true.
hydra:
  sweeper:
    params:
      fold: tune
      optimizer.lr: 1e-4,5e-4,2e-3
      optimizer.final_weight_decay: 0.04,0.4
