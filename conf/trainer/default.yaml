max_epochs: 40
precision: auto         # or 32-true, bf16-mixed, 16-mixed
max_tiles: null         # cap on tiles per training bag; evaluation uses every tile
bags: slide             # or patient: all of a patient's slides in one bag
# These change speed, not which run it is.
accelerator: auto       # or cpu, cuda
resident: false         # on a GPU: keep bags there while they fit, and replay their steps
threads: auto           # per job
checkpoint_seconds: 30  # the least time between saves of an unfinished run
