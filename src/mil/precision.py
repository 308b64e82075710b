"""Choosing the device, and its fastest safe precision. The choice is a rule, not a timing, so that it repeats."""

import os

import torch

from mil.errors import InputError

# Multiply-adds per step under which casting costs more than bfloat16 saves. AMX starts up more slowly.
_WORTH_BF16 = {"amx_bf16": 1e8, "avx512_bf16": 1.5e7}
# oneDNN compiles bfloat16 kernels for each bag size. With few sizes they can all be kept, in a cache
# larger than its default. With more, most steps compile some again, which only large steps can afford.
_FEW_SHAPES = 200
_WORTH_COMPILING = 1e8


def choose_device(
    accelerator: str, slot: int = 0, *, key: str = "trainer.accelerator", remedy: str = "auto or cpu"
) -> torch.device:
    """Processes with different `slot` numbers spread over the GPUs. `key` and `remedy` word the error."""
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", slot % torch.cuda.device_count())
    if accelerator == "cuda":
        raise InputError(f"{key}=cuda, but torch finds no GPU. Use {remedy}.")
    return torch.device("cpu")


def choose_precision(typed: str, device: torch.device, work: float, shapes: int = 1) -> str:
    """Lightning's name for the precision of steps that take `work` multiply-adds, on inputs of `shapes` sizes."""
    if shapes <= _FEW_SHAPES:  # oneDNN reads these when it is first used
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(name, "3072")
    if typed == "16-mixed" and device.type == "cpu":
        return "bf16-mixed"  # as Lightning would: it has no float16 on a CPU
    if typed != "auto":
        return typed
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "32-true"
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return "32-true"  # emulated bfloat16 is over ten times slower
    native = torch.cpu.get_capabilities()
    threshold = next((least for flag, least in _WORTH_BF16.items() if native.get(flag)), float("inf"))
    return "bf16-mixed" if work >= max(threshold, _WORTH_COMPILING * (shapes > _FEW_SHAPES)) else "32-true"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    dtype = torch.float16 if precision == "16-mixed" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "32-true")
