prism:
  _target_: retrieval.methods.vectors.Embedding
  tile_encoder: virchow
  features: null  # default: dataset.features/prism
