"""How many jobs run at once, and with how many threads each."""

from dataclasses import dataclass

import numpy as np

from mil.errors import InputError, require_number
from mil.hardware import cores, free_memory
from slidebench.sweep.plan import Plan

_JOBS_PER_GPU = 4  # one bag a step leaves most of a GPU idle
_PROCESS_BYTES = 2**31
_ACTIVATION_BYTES = 24_000  # per tile, beside its features: above what any aggregator here keeps
_TILES_PER_THREAD = 250  # with fewer, a second thread gains next to nothing


@dataclass(frozen=True)
class Machine:
    jobs: int
    gpus: int


def _job_bytes(plan: Plan) -> int:
    return (
        int(plan.data.bags.sizes().max()) * (_ACTIVATION_BYTES + 16 * plan.data.bags.width) + _PROCESS_BYTES
    )


def size(plans: list[Plan]) -> Machine:
    import torch

    wanted = {plan.config["trainer"]["accelerator"] for plan in plans}
    if wanted - {"auto", "cpu", "cuda"}:
        raise InputError(f"trainer.accelerator must be auto, cpu or cuda, not {sorted(map(str, wanted))}.")
    gpus = 0 if wanted == {"cpu"} else torch.cuda.device_count()
    need = max(map(_job_bytes, plans))
    limits = [cores(), free_memory() // need]
    if gpus:
        smallest = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpus))
        limits.append(gpus * min(_JOBS_PER_GPU, max(smallest // need, 1)))
    return Machine(max(min(limits), 1), gpus)


def threads(plan: Plan, at_once: int) -> int:
    """Rounding depends on the thread count, so small bags get one thread alone or in a sweep."""
    typed = plan.config["trainer"]["threads"]
    if typed != "auto":
        require_number("trainer.threads", typed, 1, whole=True)
        return int(typed)
    return int(np.clip(plan.data.bags.sizes().mean() // _TILES_PER_THREAD, 1, max(cores() // at_once, 1)))
