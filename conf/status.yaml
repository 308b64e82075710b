defaults:
  - output
  - _self_

hydra:
  help:
    header: |
      Show the finished, running and failed runs under output_dir, and the time left.
