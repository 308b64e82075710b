# CTransPath, from a mirror. The authors' ctranspath.pth works as `weights`.
name: ctranspath
licence: GPL-3.0, non-commercial academic use
saw_tcga: true
_target_: mil.encoders.timm_models.CTransPath
hub: 1aurent/swin_tiny_patch4_window7_224.CTransPath
weights: null  # a folder or a file, in place of the hub
tile_px: 256
mpp: 1.0
resize: 224
