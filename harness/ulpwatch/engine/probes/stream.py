"""Finds a CUDA launch on the wrong stream."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.invariants.guards import movable, poison
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.probes.replays import try_replays
from ulpwatch.engine.tensors import is_inexact

#: Some tens of milliseconds, in GPU cycles.
_DELAY = 50_000_000


class _LateInputs(Program):
    """The inputs hold NaN until the current stream, after a pause, puts their values back.

    A kernel launched on another stream does not wait for that.
    """

    def bind(self, sample: Sample, leaves: Sequence[Any]) -> Callable[[], Any]:
        floats = [leaves[i].data for i, x in movable(sample).items() if is_inexact(x)]
        values = [x.clone() for x in floats]
        for x in floats:
            x.copy_(poison(x.numel(), x).view(x.shape))
        torch.cuda.synchronize()
        torch.cuda._sleep(_DELAY)
        for x, value in zip(floats, values, strict=True):
            x.copy_(value)
        return super().bind(sample, leaves)

    def backward(self, outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> None:
        late = [torch.full_like(x, torch.nan) for x in upstream]
        torch.cuda.synchronize()
        torch.cuda._sleep(_DELAY)
        super().backward(outputs, [x.copy_(value) for x, value in zip(late, upstream, strict=True)])


@contextmanager
def _on_a_side_stream() -> Iterator[None]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()


def probe(context: ProbeContext) -> None:
    sample = context.sample
    op, state = sample.pair.case.op, sample.pair.state
    if sample.pair.device.type != "cuda":
        return
    late = context.variant(
        sample, program=lambda _: _LateInputs(op, state), within=_on_a_side_stream
    )
    context.trial("on a side stream", late)
    if context.case.cuda_graph:
        try_replays(context)
