# Phikon.
name: phikon
licence: Owkin non-commercial
saw_tcga: true
_target_: mil.encoders.hugging_face.HuggingFace
hub: owkin/phikon
weights: null  # a folder or a file, in place of the hub
options: {add_pooling_layer: false}
tile_px: 224
mpp: 0.5
