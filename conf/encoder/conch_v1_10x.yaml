# CONCH on the tiles that Madeleine expects.
defaults:
  - conch_v1
  - _self_

name: conch_v1_10x
licence: CC BY-NC-ND 4.0
saw_tcga: false
tile_px: 256
mpp: 1.0
