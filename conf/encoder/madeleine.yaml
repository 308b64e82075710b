# The slide encoder Madeleine (gated).
defaults:
  - conch_v1_10x@tiles
  - _self_

name: madeleine
licence: CC BY-NC-ND 4.0 (code); see its model card
saw_tcga: false
_target_: mil.encoders.madeleine.Madeleine
hub: MahmoodLab/madeleine
weights: null  # a folder or a file, in place of the hub
file: model.pt
