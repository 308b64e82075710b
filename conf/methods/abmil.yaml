abmil:
  _target_: retrieval.methods.learned.Learned
  aggregator: abmil  # any file in conf/aggregator
  folds: 3
  gallery: all       # or held_out
  overrides: []      # for its training, such as [aggregator.hidden=256]
  encoder: null   # read dataset.features/<encoder>; default: the command's encoder
  features: null  # or read this folder
