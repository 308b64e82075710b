# Mount Sinai's DINO ViT-S.
name: sp22m
licence: CC BY-NC-SA 4.0
saw_tcga: false
_target_: mil.encoders.timm_models.Timm
hub: MountSinaiCompPath/SP22M
weights: null  # a folder or a file, in place of the hub
file: pytorch_model.bin
architecture: vit_small_patch16_224
prefix: encoder.
tile_px: 224
mpp: 0.5
