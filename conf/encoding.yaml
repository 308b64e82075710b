# How scanned slides are encoded, for extract and search.
mpp: null           # µm/px in place of every slide's own, or a column of dataset.table (default: mpp)
tiling:
  min_tissue: 0.25  # share of a tile
  remove_pen: true  # false for blue or green stains
batch: null         # tiles at a time; default: 8 on a CPU, 64 on a GPU
trainer:
  precision: auto   # or 32-true, bf16-mixed, 16-mixed
  accelerator: auto # or cpu, cuda
