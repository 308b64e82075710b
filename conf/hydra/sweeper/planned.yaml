_target_: hydra_plugins.slidebench_sweeper.PlannedSweeper
params: null
