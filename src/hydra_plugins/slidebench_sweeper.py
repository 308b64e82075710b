"""Hydra finds plugins only in this namespace. The work is in `slidebench.sweep`."""

from hydra.core.hydra_config import HydraConfig
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class PlannedSweeper(Sweeper):
    def __init__(self, params: dict[str, str] | None = None) -> None:
        self.presets = [f"{key}={value}" for key, value in (params or {}).items()]

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        HydraConfig.instance().set_config(config)
        self.output_dir = config.output_dir

    def sweep(self, arguments: list[str]) -> None:
        from slidebench.config import path
        from slidebench.sweep.sweep import sweep

        sweep(path(self.output_dir, "output_dir", "multirun"), [[*self.presets, *arguments]])
