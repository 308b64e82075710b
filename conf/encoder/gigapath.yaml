# Prov-GigaPath's slide encoder (gated).
defaults:
  - prov_gigapath@tiles
  - _self_

name: gigapath
licence: Apache-2.0, with a research-only notice
saw_tcga: false
_target_: mil.encoders.gigapath.GigaPath
hub: prov-gigapath/prov-gigapath
weights: null  # a folder or a file, in place of the hub
file: slide_encoder.pth
