# Phikon-v2.
name: phikon_v2
licence: Owkin non-commercial
saw_tcga: true
_target_: mil.encoders.hugging_face.HuggingFace
hub: owkin/phikon-v2
weights: null  # a folder or a file, in place of the hub
tile_px: 224
mpp: 0.5
interpolation: bicubic
