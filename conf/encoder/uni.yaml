# UNI (gated).
name: uni
licence: CC BY-NC-ND 4.0
saw_tcga: false
_target_: mil.encoders.timm_models.Timm
hub: MahmoodLab/UNI
weights: null  # a folder or a file, in place of the hub
architecture: vit_large_patch16_224
options: {init_values: 1.0e-5, dynamic_img_size: true}
tile_px: 256
mpp: 0.5
resize: 224
