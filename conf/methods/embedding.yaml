embedding:
  _target_: retrieval.methods.vectors.Embedding
  features: null  # any folder with a vector per slide; default: dataset.features/embedding
