"""The pool of the launcher that the running command was given."""

from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from mil.errors import require_choice, require_number
from slidebench.launch.pool import Needs, Pool
from slidebench.launch.ray import Ray
from slidebench.launch.slurm import Slurm

# By Hydra's plugin. Any other launcher gets a job for each piece of work.
_CLUSTERS: dict[str, type[Pool]] = {"SlurmLauncher": Slurm, "RayLauncher": Ray}


def pool_class() -> type[Pool]:
    return _CLUSTERS.get(HydraConfig.get().launcher._target_.rpartition(".")[2], Pool)


def open_pool(output_dir: Path, needs: Needs, accelerator: str) -> Pool:
    require_choice("trainer.accelerator", accelerator, ("auto", "cpu", "cuda"))
    running = HydraConfig.get()
    typed = [*running.overrides.task, *running.overrides.hydra]
    master = (
        GlobalHydra.instance()
        .config_loader()
        .load_configuration(running.job.config_name, typed, RunMode.MULTIRUN)
    )
    require_number("cluster.max_jobs", master.cluster.max_jobs, 1, whole=True)
    return pool_class()(master, output_dir, needs, accelerator != "cpu")
