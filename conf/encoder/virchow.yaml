# Virchow (gated).
name: virchow
licence: Apache-2.0
saw_tcga: false
_target_: mil.encoders.timm_models.Timm
hub: paige-ai/Virchow
weights: null  # a folder or a file, in place of the hub
architecture: vit_huge_patch14_224
options: {mlp_ratio: 5.3375, init_values: 1.0e-5, global_pool: ""}
swiglu: true
output: cls_mean
tile_px: 224
mpp: 0.5
interpolation: bicubic
