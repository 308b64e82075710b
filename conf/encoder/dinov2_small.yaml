# DINOv2 ViT-S, trained on natural images. It needs no account.
name: dinov2_small
licence: Apache-2.0
saw_tcga: false
_target_: mil.encoders.hugging_face.HuggingFace
hub: facebook/dinov2-small
weights: null  # a folder or a file, in place of the hub
tile_px: 224
mpp: 0.5
interpolation: bicubic
