# Prov-GigaPath's tile encoder (gated).
name: prov_gigapath
licence: Apache-2.0, with a research-only notice
saw_tcga: false
_target_: mil.encoders.timm_models.Timm
hub: prov-gigapath/prov-gigapath
weights: null  # a folder or a file, in place of the hub
architecture: vit_giant_patch14_dinov2
options: {img_size: 224, patch_size: 16}
tile_px: 256
mpp: 0.5
crop: 224
interpolation: bicubic
