# Midnight-12k.
name: midnight
licence: MIT
saw_tcga: true
_target_: mil.encoders.hugging_face.HuggingFace
hub: kaiko-ai/midnight
weights: null  # a folder or a file, in place of the hub
output: cls_mean
tile_px: 224
mpp: 0.5
mean: [0.5, 0.5, 0.5]
std: [0.5, 0.5, 0.5]
