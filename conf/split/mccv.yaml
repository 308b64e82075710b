name: mccv
_target_: mil.cohort.splits.MonteCarlo
test_fraction: 0.2
seed: 0
