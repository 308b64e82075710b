"""Steps as CUDA graphs. At one bag a step, launching a GPU's kernels takes far longer than running them.

A bag that stays on the GPU keeps its size and address, so each gets a graph of its own and nothing is padded.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

_stream = functools.cache(torch.cuda.Stream)  # cuBLAS keeps a workspace for every stream that it meets


@contextlib.contextmanager
def recordable(device: torch.device) -> Iterator[None]:
    """Work on a stream that can be recorded, as the default one cannot. Its first steps warm it up."""
    if device.type != "cuda":
        yield
        return
    torch.cuda.empty_cache()  # of an earlier cohort
    try:
        with torch.cuda.stream(_stream(device)):
            yield
    finally:
        gc.collect()  # a graph that was collected while another is recorded would spoil it
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()  # for the other runs on this GPU


def record(work: Callable[[], None], pool: Any) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool, capture_error_mode="thread_local")
    try:
        work()
    finally:
        graph.capture_end()
    return graph.replay


class Replay:
    """Forward and backward passes. The graphs share their working memory, so results are copied out of it."""

    def __init__(self, model: nn.Module) -> None:
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._gradients = [torch.empty_like(parameter) for parameter in self._parameters]
        self._loss = self._parameters[0].new_empty(())
        self._pool = torch.cuda.graph_pool_handle() if self._loss.is_cuda else None
        self._graphs: dict[int, Callable[[], None]] = {}
        self._reached: dict[int, list[Tensor | None]] = {}

    def step(self, bag: int, forward: Callable[[], Tensor]) -> Tensor:
        """Set every parameter's gradient, and return the loss. `forward` is recorded once for each bag."""
        if bag not in self._graphs:
            self._graphs[bag] = record(lambda: self._differentiate(bag, forward()), self._pool)
        self._graphs[bag]()
        for parameter, gradient in zip(self._parameters, self._reached[bag]):
            parameter.grad = gradient
        return self._loss.clone()

    def _differentiate(self, bag: int, loss: Tensor) -> None:
        with torch.autocast(loss.device.type, enabled=False):
            found = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        # None is not zero: the optimiser leaves alone a parameter that this bag's loss does not reach.
        self._reached[bag] = [None if new is None else own for own, new in zip(self._gradients, found)]
        own, new = ([g for g in side if g is not None] for side in (self._reached[bag], found))
        torch._foreach_copy_([*own, self._loss], [*new, loss.detach()])
