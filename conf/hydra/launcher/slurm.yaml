defaults:
  - submitit_slurm

# null: chosen from the work and from what sinfo says of the partition.
gpus_per_node: null
cpus_per_task: null
mem_gb: null
timeout_min: 240       # or the partition's limit, if that is less
max_num_timeout: 100   # a job that runs out of time is requeued, and continues from its checkpoints
signal_delay_s: 60
array_parallelism: 32
submitit_folder: ${hydra.sweep.dir}/slurm/%j
