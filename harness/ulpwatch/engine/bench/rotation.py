"""The sets of inputs that a benchmark takes turns on, and keeping them from round to round.

A benchmark's function may take far longer to build its module than its inputs, and only the first
module is used. So a later round calls the function once, and reads the other inputs from a file.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.modes.base import Mode, form
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.tensors import is_plain

#: Input sets that take turns, so that the cache is not what is measured.
ROTATION = 3
#: Larger inputs are drawn again about as fast as they are read.
_MOST_BYTES = 2**25


def samples_of(draws: Draws, mode: Mode, file: Path | None) -> list[Sample]:
    """Only the same code, seed and mode may share a `file`."""
    [first], period = draws.first(1), draws.spec.period
    if file and file.exists():
        return [first, *(_restored(first, *kept) for kept in torch.load(file, weights_only=True))]
    samples = mode.groups(draws.first(max(ROTATION, period + 1)), period)[0]
    if file and all(_differs_only_in_small_tensors(sample, first) for sample in samples):
        with suppress(OSError, RuntimeError):  # A full disk only costs time.
            unfinished = file.with_suffix(".part")
            torch.save([(x.tensors(), x.seed, x.label) for x in samples[1:]], unfinished)
            unfinished.rename(file)
    return samples


def _differs_only_in_small_tensors(sample: Sample, first: Sample) -> bool:
    tensors = sample.tensors()
    if form(sample) != form(first) or tensors.keys() != first.tensors().keys():
        return False
    if not all(type(x) is torch.Tensor and is_plain(x) for x in tensors.values()):
        return False
    return sum(x.untyped_storage().nbytes() for x in tensors.values()) <= _MOST_BYTES


def _restored(first: Sample, tensors: dict[int, torch.Tensor], seed: int, label: str) -> Sample:
    return replace(first.changing(tensors), seed=seed, label=label)
