yottixel_50:
  _target_: retrieval.yottixel.method.Yottixel
  percent: 50
  seed: 0
  device: ${oc.select:barcode_device,cpu}
  encoder: null   # read dataset.features/<encoder>; default: the command's encoder
  features: null  # or read this folder
