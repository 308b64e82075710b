cross_site:
  _target_: retrieval.methods.cross_site.CrossSite
  shrinkage: 1.0
  hospital_weight: 3.0
  prior_weight: 0.75
  max_folds: 10
  encoder: null   # read dataset.features/<encoder>; default: the command's encoder
  features: null  # or read this folder
