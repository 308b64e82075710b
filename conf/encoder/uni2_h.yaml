# UNI2-h (gated).
name: uni2_h
licence: CC BY-NC-ND 4.0
saw_tcga: false
_target_: mil.encoders.timm_models.Timm
hub: MahmoodLab/UNI2-h
weights: null  # a folder or a file, in place of the hub
architecture: vit_giant_patch14_224
options: {depth: 24, num_heads: 24, embed_dim: 1536, mlp_ratio: 5.33334, init_values: 1.0e-5, reg_tokens: 8, no_embed_class: true}
swiglu: true
tile_px: 256
mpp: 0.5
resize: 224
