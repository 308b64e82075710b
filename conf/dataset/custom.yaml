# Your own cohort: set dataset.table and dataset.features. common.yaml lists the other keys.
table: null
features: null
