"""The part of the `stream` probe that holds an op to its claim that a CUDA graph can capture it.

A server captures once, and then replays on each request's data in the same memory. Whatever the op
worked out on the host while it was captured stays in the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.cases.structure import (
    find_structure,
    from_segment_ends,
    is_index,
    segment_ends,
)
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.tensors import assign, digest, is_plain


class _Replayed(Program):
    """Captures forward on one sample's values, and replays it on those that it is given.

    Its outputs hold values only if the replay computes them.
    """

    def __init__(self, captured_on: Sample) -> None:
        super().__init__(captured_on.pair.case.op, captured_on.pair.state, differentiates=False)
        self.captured_on = captured_on

    def bind(self, sample: Sample, leaves: Sequence[Any]) -> Callable[[], Any]:
        return partial(self._replay, super().bind(sample, leaves), leaves)

    @torch.no_grad()
    def _replay(self, call: Callable[[], Any], leaves: Sequence[Any]) -> Any:
        places = self.captured_on.tensors()
        given = {i: leaves[i].clone() for i in places}
        for i, values in places.items():
            assign(leaves[i], values)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            returned = call()
        for i, values in given.items():
            assign(leaves[i], values)
        graph.replay()
        torch.cuda.synchronize()
        return returned


def try_replays(context: ProbeContext) -> None:
    captured_on = context.sample
    for what, sample in _samples(context):
        variant = context.variant(
            sample, program=lambda _: _Replayed(captured_on), forward_only=True
        )
        context.trial(f"replayed from a CUDA graph{what}", variant, may_refuse=False)


def _samples(context: ProbeContext) -> Iterator[tuple[str, Sample]]:
    own = context.sample
    yield "", own
    draws = [sample for sample, _ in context.runs if _fits_the_same_graph(sample, own)]
    if other := next((one for one in draws if digest(one.leaves) != digest(own.leaves)), None):
        yield " on new data", other
    tensors = [{i: x for i, x in one.tensors().items() if is_plain(x)} for one in draws]
    lengths = {
        i: new
        for i, x in own.tensors().items()
        if is_index(x) and x.dim() == 1 and x.numel() and not own.is_structured(i)
        if not torch.equal(new := _other_lengths(x, tensors, i), x)
    }
    if lengths:
        yield " on new lengths", own.changing(lengths)


def _fits_the_same_graph(sample: Sample, own: Sample) -> bool:
    def form(leaf: Any) -> object:
        return (leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else digest([leaf])

    if sample.pair is not own.pair or any(x.is_nested for x in own.tensors().values()):
        return sample is own
    return list(map(form, sample.leaves)) == list(map(form, own.leaves))


def _other_lengths(tensor: Tensor, draws: Sequence[dict[int, Tensor]], position: int) -> Tensor:
    """None is longer than the longest that was captured, for which the op may have sized a grid."""
    structure = find_structure(draws, position, overwrites=False)
    if structure.covers:
        ends = segment_ends(tensor, structure.is_offsets)
        return from_segment_ends(ends[-1] - ends.flip(0), tensor, structure.is_offsets)
    if structure.distinct or int(tensor.min()) < 1:  # These are indices, and no lengths.
        return tensor
    return (tensor + 1) // 2
