gigapath:
  _target_: retrieval.methods.vectors.Embedding
  tile_encoder: prov_gigapath
  features: null  # default: dataset.features/gigapath
