"""One line about the hardware, for the top of each benchmark's output."""

import torch

from mil.hardware import cores


def describe():
    cpu = torch.cpu.get_capabilities()
    flags = [
        flag for flag in ("avx2", "avx512_f", "avx512_vpopcntdq", "avx512_bf16", "amx_bf16") if cpu.get(flag)
    ]
    return f"{cpu.get('cpu_name')}, {cores()} cores, {' '.join(flags)}; torch {torch.__version__}"
