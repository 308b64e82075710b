_target_: mil.tasks.survival.Survival
bins: 4
