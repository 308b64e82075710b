# The slide encoder PRISM (gated). It runs code from its hub repository.
defaults:
  - virchow@tiles
  - _self_

name: prism
licence: CC BY-NC-ND 4.0
saw_tcga: false
_target_: mil.encoders.hugging_face.Prism
hub: paige-ai/Prism
weights: null  # a folder or a file, in place of the hub
