per_organ:
  _target_: retrieval.methods.fusion.PerOrgan
  members: null  # default: every zero-shot method that is evaluated
  max_folds: 5
