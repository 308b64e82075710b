"""Choosing the fastest safe precision. The choice is a rule, not a timing, so that it repeats."""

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
