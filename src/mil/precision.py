"""Choosing the fastest safe precision. The choice is a rule, not a timing, so that it repeats."""

import os

import torch

# Multiply-adds per step under which casting costs more than bfloat16 saves. AMX starts up more slowly.
_WORTH_BF16 = {"amx_bf16": 1e8, "avx512_bf16": 1.5e7}


def choose_precision(typed: str, device: torch.device, work: float) -> str:
    """Lightning's name for the precision of steps that take `work` multiply-adds."""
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
    return "bf16-mixed" if work >= threshold else "32-true"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    dtype = torch.float16 if precision == "16-mixed" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "32-true")


def keep_kernels(bag_sizes: int) -> None:
    """Let oneDNN keep the bfloat16 kernels that it compiles for each bag size, if there are few sizes.

    Its default cache is too small for them, and compiling one again costs more than a small bag's step.
    It reads these variables when first used.
    """
    if bag_sizes <= 512:
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(name, "8192")
