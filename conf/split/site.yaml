name: site
_target_: mil.cohort.splits.BySite
folds: 5
seed: 0
