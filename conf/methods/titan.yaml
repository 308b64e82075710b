titan:
  _target_: retrieval.methods.vectors.Embedding
  tile_encoder: conch_v15
  features: null  # default: dataset.features/titan
