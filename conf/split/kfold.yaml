name: kfold
_target_: mil.cohort.splits.KFold
folds: 5
seed: 0
