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
  help:
    template: |
      ${hydra.help.header}
      Settings are typed as key=value. Choices:

      $APP_CONFIG_GROUPS
      Defaults:

      $CONFIG
      --config-dir FOLDER adds your own YAML files; --cfg job prints the settings and stops.
