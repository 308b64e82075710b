"""How a model is trained: the aggregation study's optimiser and schedule."""

import math
from dataclasses import dataclass

from mil.errors import require_choice, require_number

PRECISIONS = ("auto", "32-true", "bf16-mixed", "16-mixed")


@dataclass(frozen=True)
class Schedule:
    """AdamW's learning rate rises linearly, then falls on a cosine; its weight decay rises on one."""

    lr: float = 5e-4
    final_lr: float = 1e-6
    warmup: float = 0.25
    weight_decay: float = 0.04
    final_weight_decay: float = 0.4

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_number(f"optimizer.{name}", value, 0, 0.99 if name == "warmup" else math.inf)

    def at(self, progress: float) -> tuple[float, float]:
        """Learning rate and weight decay when this share of all steps is done."""
        if progress < self.warmup:
            lr = self.lr * progress / self.warmup
        else:
            lr = _cosine(self.lr, self.final_lr, (progress - self.warmup) / (1 - self.warmup))
        return lr, _cosine(self.weight_decay, self.final_weight_decay, progress)


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Recipe:
    max_epochs: int = 40
    precision: str = "auto"
    max_tiles: int | None = None  # per training bag, sampled afresh each epoch
    bags: str = "slide"  # or "patient": all of a patient's slides in one bag
    schedule: Schedule = Schedule()
    seed: int = 0

    def __post_init__(self) -> None:
        require_number("trainer.max_epochs", self.max_epochs, 1, whole=True)
        require_number("seed", self.seed, 0, 2**63 - 1, whole=True)
        if self.max_tiles is not None:
            require_number("trainer.max_tiles", self.max_tiles, 1, whole=True)
        require_choice("trainer.precision", self.precision, PRECISIONS)
        require_choice("trainer.bags", self.bags, ("slide", "patient"))
