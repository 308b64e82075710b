# Hydra's own file of this name is hidden by this one, so its class is named here.
_target_: hydra_plugins.hydra_ray_launcher.ray_launcher.RayLauncher
ray:
  init:
    address: null       # default: RAY_ADDRESS or a running cluster, else a new one on this machine
    logging_level: error
  remote:
    num_cpus: null      # null: chosen from the work and from what the cluster has
    num_gpus: null
    max_retries: 5      # a job whose worker dies continues from its checkpoint
