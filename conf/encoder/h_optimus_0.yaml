# H-optimus-0 (gated).
name: h_optimus_0
licence: Apache-2.0
saw_tcga: false
_target_: mil.encoders.timm_models.Timm
hub: bioptimus/H-optimus-0
weights: null  # a folder or a file, in place of the hub
architecture: vit_giant_patch14_reg4_dinov2
options: {img_size: 224, init_values: 1.0e-5}
tile_px: 224
mpp: 0.5
mean: [0.707223, 0.578729, 0.703617]
std: [0.211883, 0.230117, 0.177517]
