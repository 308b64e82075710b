# ImageNet ResNet-50 up to its third stage. It needs no account.
name: resnet50
licence: BSD-3-Clause
saw_tcga: false
_target_: mil.encoders.timm_models.TruncatedResNet
hub: timm/resnet50.tv_in1k
weights: null  # a folder or a file, in place of the hub
architecture: resnet50
tile_px: 256
mpp: 0.5
resize: 224
