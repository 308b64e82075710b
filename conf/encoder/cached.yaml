# Use dataset.features as it is.
name: null
