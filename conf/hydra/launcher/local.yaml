defaults:
  - joblib

n_jobs: -1  # -1: as many as the cores, memory and GPUs allow
batch_size: "1"
