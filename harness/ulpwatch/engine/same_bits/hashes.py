"""Hashes of all that a verdict rests on, apart from Python code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any

from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, Plain
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.tensors import digest, is_plain

_NO_OPTIONS = ("op", "reference", "args", "kwargs", "optimizer", "legal", "compare")


def of_case(draws: Draws, calls: Iterable[Observation]) -> str:
    """With its options, its inputs and the reference's answer, as native code may have made any."""
    case, samples = draws.case, draws.pooled
    options = [repr(getattr(case, x.name)) for x in fields(case) if x.name not in _NO_OPTIONS]
    return digest([*options, *map(of_sample, samples), draws.first_answer, *map(of_call, calls)])


def of_sample(sample: Sample) -> str:
    values = [*sample.leaves, *sample.pair.initial.values()]
    return digest([*sample.names, *_forms(values), *values])


def of_call(seen: Observation) -> str:
    values = (repr(x) if isinstance(x, Plain) else x for x in seen.values.values())
    facts = [*map(str, seen.values), seen.through, seen.differentiable, seen.clobbered]
    return digest([repr(facts), *_forms(seen.returned.values()), *values])


def _forms(values: Iterable[Any]) -> Iterator[str]:
    for x in values:
        yield type(x).__name__
        if isinstance(x, Tensor):
            yield f"{x.device.type} {x.layout} {x.requires_grad} {is_plain(x) and x.stride()}"
