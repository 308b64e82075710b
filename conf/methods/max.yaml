max:
  _target_: retrieval.methods.vectors.MaxVector
  encoder: null   # read dataset.features/<encoder>; default: the command's encoder
  features: null  # or read this folder
