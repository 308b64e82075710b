madeleine:
  _target_: retrieval.methods.vectors.Embedding
  tile_encoder: conch_v1
  features: null  # default: dataset.features/madeleine
