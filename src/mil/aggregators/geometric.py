"""torch-geometric, made importable. On import it calls `torch.jit.script`, which torch no longer has.

It does so for two small classes, which work as well unscripted.
"""

from unittest import mock

import torch

with mock.patch.object(torch.jit, "script", lambda cls: cls, create=True):
    from torch_geometric import nn as gnn

__all__ = ["gnn"]
