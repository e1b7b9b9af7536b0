"""Holds an op that claims to be batch-invariant to it: a row has the same bits in any batch.

Serving relies on that for answers that do not depend on the other requests. It is lost when a
kernel chooses its tiles, or how to split a sum, by the size of the batch.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.tensors import is_plain, same_bits, widen
from ulpwatch.verdict.thresholds import SAME_REFERENCE

_SIZES = (1, 2, 3, 8, 17, 64, 257, 1025)
#: A batch that is larger than the case's own has at most so many elements in its tensors.
_MOST_ELEMENTS = 2**22
_MOST_GROUPS = 32


def probe(context: ProbeContext) -> None:
    if not context.case.batch_invariant:
        return
    sample = context.sample
    if (found := _find_batch(sample)) is None:
        raise Fault(
            "suite",
            "batch_invariant needs a batch of two or more in the first dimension of the first "
            "tensor and of an output, whose rows the reference computes one by one",
        )
    positions, keys = found
    count = len(sample.leaves[positions[0]])
    row_elements = sum(sample.leaves[i].numel() for i in positions) // count
    for size in (n for n in _SIZES if n <= count or n * row_elements <= _MOST_ELEMENTS):
        # Each row comes at another place than in the case's own batch.
        rows = [(count - 1 - place) % count for place in range(size)]
        batch = _with_rows(sample, positions, rows)
        judge = partial(_same_rows, context.seen(sample), keys, rows, count)
        context.trial(f"in a batch of {size}", Variant(batch, 1, forward_only=True), judge)


def _find_batch(sample: Sample) -> tuple[Sequence[int], list[ValueKey]] | None:
    """The arguments and the outputs that have the batch. A weight may only look as if it did."""
    tensors = {i: x for i, x in sample.tensors().items() if is_plain(x) and x.dim()}
    if not tensors or (count := len(next(iter(tensors.values())))) < 2:
        return None
    first, *others = (i for i, x in tensors.items() if len(x) == count)
    whole = _outputs(evaluate.in_fp64(sample, through={})[0])
    batched = {key: x for key, x in whole.items() if x.dim() and len(x) == count}
    groups = (g for n in range(len(others), -1, -1) for g in itertools.combinations(others, n))
    rows = [count - 1, 0, count - 1]
    for group in itertools.islice(groups, _MOST_GROUPS):
        try:
            some = _outputs(evaluate.in_fp64(_with_rows(sample, (first, *group), rows), 1, {})[0])
        except Fault:
            continue
        if keys := [key for key, x in batched.items() if _is_close(x[rows], some.get(key))]:
            return (first, *group), keys
    return None


def _outputs(seen: Observation) -> dict[ValueKey, Tensor]:
    values = seen.values.items()
    return {k: x for k, x in values if k.role in ("output", "argument") and isinstance(x, Tensor)}


def _is_close(expected: Tensor, got: Tensor | None) -> bool:
    if got is None or got.shape != expected.shape:
        return False
    expected, got = widen(expected), widen(got)
    if not (expected.is_floating_point() or expected.is_complex()):
        return torch.equal(expected, got)
    room = SAME_REFERENCE * float(expected.abs().nan_to_num(0, 0).max()) if got.numel() else 0
    return torch.allclose(expected, got, 0, room, equal_nan=True)


def _with_rows(sample: Sample, positions: Sequence[int], rows: list[int]) -> Sample:
    return sample.changing({i: sample.leaves[i].detach()[rows] for i in positions})


def _same_rows(
    usual: Observation,
    keys: Sequence[ValueKey],
    rows: list[int],
    count: int,
    variant: Variant,
    seen: Observation,
) -> Assessment:
    found = Assessment()
    for key in keys:
        expected, got = usual.values.get(key), seen.values.get(key)
        if not isinstance(expected, Tensor) or expected.shape[:1] != (count,):
            continue  # The ordinary call has failed for that.
        if not isinstance(got, Tensor) or got.shape != expected[rows].shape:
            found.fail("batch", f"{key} has another shape", "form")
            break
        differing = (row for at, row in enumerate(rows) if not same_bits(got[at], expected[row]))
        if (row := next(differing, None)) is not None:
            sentence = f"{key}: row {row} has other bits than in the case's own batch of {count}"
            found.fail("batch", sentence, "values")
            break
    return found
