# CONCH v1.5 (gated).
name: conch_v15
licence: CC BY-NC-ND 4.0
saw_tcga: false
_target_: mil.encoders.conch.ConchV15
hub: MahmoodLab/conchv1_5
weights: null  # a folder or a file, in place of the hub
file: pytorch_model_vision.bin
tile_px: 512
mpp: 0.5
resize: 448
