defaults:
  - output
  - _self_

clear: false  # true, or a list such as [store,plans]

hydra:
  help:
    header: |
      List what is cached under output_dir, or delete it.
