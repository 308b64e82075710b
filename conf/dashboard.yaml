defaults:
  - output
  - _self_

metric: auroc  # or c_index, r2

hydra:
  help:
    header: |
      Create a saved W&B workspace.

        slidebench dashboard logger.entity=my-team
