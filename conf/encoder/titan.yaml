# The slide encoder TITAN (gated). It runs code from its hub repository.
defaults:
  - conch_v15@tiles
  - _self_

name: titan
licence: CC BY-NC-ND 4.0
saw_tcga: false
_target_: mil.encoders.hugging_face.Titan
hub: MahmoodLab/TITAN
weights: null  # a folder or a file, in place of the hub
