# Predicts the number in the column dataset.label.
_target_: mil.tasks.regression.Regression
