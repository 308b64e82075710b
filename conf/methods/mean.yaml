mean:
  _target_: retrieval.methods.vectors.MeanVector
  encoder: null   # read dataset.features/<encoder>; default: the command's encoder
  features: null  # or read this folder
