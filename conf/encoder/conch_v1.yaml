# CONCH (gated).
name: conch_v1
licence: CC BY-NC-ND 4.0
saw_tcga: false
_target_: mil.encoders.conch.ConchV1
hub: MahmoodLab/CONCH
weights: null  # a folder or a file, in place of the hub
file: pytorch_model.bin
tile_px: 512
mpp: 0.5
resize: 448
interpolation: bicubic
mean: [0.48145466, 0.4578275, 0.40821073]
std: [0.26862954, 0.26130258, 0.27577711]
