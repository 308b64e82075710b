name: file
_target_: mil.cohort.split_files.FromFile
path: null
