# What every command shares.
defaults:
  - logger: wandb
  - launcher: local
  - _self_
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none

output_dir: multirun

hydra:
  output_subdir: null
  run:
    dir: ${output_dir}/logs
  sweep:
    dir: ${output_dir}/logs
    subdir: .
