defaults:
  - common
  - _self_
  - dataset: custom
  - encoder: cached

runs: null      # one run's folder, or a folder above the runs of one setting
features: null  # a feature file, or a folder of them
slides: null    # a folder of scans, to draw the heatmaps on
heatmaps: true
top_tiles: 10
mpp: null       # to place coordinates that are in microns, with no scans at hand

hydra:
  help:
    header: |
      Apply trained runs to new feature files. With dataset.table, also score them.

        slidebench predict runs=multirun/runs/lung features=new_features output_dir=predicted
