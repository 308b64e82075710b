"""Hydra finds plugins only in this namespace. The work is in `slidebench.sweep`."""

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class PlannedSweeper(Sweeper):
    def __init__(self, params: dict[str, str] | None = None) -> None:
        self.presets = [f"{key}={value}" for key, value in (params or {}).items()]

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config

    def sweep(self, arguments: list[str]) -> None:
        from slidebench.sweep.sweep import sweep

        assert self.hydra_context and self.config
        sweep(self.hydra_context, self.config, [[*self.presets, *arguments]])
