fusion:
  _target_: retrieval.methods.fusion.Fusion
  members: null  # default: every zero-shot method that is evaluated
  max_folds: 5
