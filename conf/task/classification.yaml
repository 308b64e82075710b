_target_: mil.tasks.classification.Classification
class_weights: false
min_patients: 5
