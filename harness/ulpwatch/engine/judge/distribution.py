"""Judges an op that draws random numbers, by how its outputs are distributed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.judge.form import match
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.tensors import digest, dtype_name, is_inexact, widen
from ulpwatch.report import Output
from ulpwatch.verdict.thresholds import (
    FEWEST_FOR_SCATTER,
    MOVED_REFERENCE,
    ROUNDINGS_APART,
    T_LIMIT,
)

#: Each takes the values, and the reference's under another seed.
_STATISTICS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": lambda x, other: x,
    "mean magnitude": lambda x, other: x.abs(),
    "mean square": lambda x, other: x.square(),
    "share of zeros": lambda x, other: (x == 0).double(),
    "agreement with the reference": lambda x, other: x * other,
}


def assess(runs: Sequence[tuple[Sample, Observation]]) -> Assessment:
    found = Assessment(notes=["random by design: only distributions are compared"])
    pooled: dict[ValueKey, list[tuple[Tensor, Tensor, Tensor]]] = {}
    for sample, seen in runs:
        right = _plain(sample, seen)
        other = _plain(sample.reseeded(), seen)
        for key, got, problem in match(seen, right, sample):
            if problem:
                found.fail(str(key), f"{key}: {problem}", "form")
            elif got.numel():
                value, beside = right.values[key], other.values.get(key)
                if isinstance(beside, Tensor) and beside.shape == value.shape:
                    pooled.setdefault(key, []).append((got, value, beside))
    for key, draws in pooled.items():
        found.outputs[str(key)] = Output(
            name=str(key),
            dtype=dtype_name(draws[0][0].dtype),
            digest=digest(got for got, _, _ in draws),
        )
        if difference := _differs(draws):
            found.fail(str(key), f"{key}: {difference}", "values")
    return found


def _plain(sample: Sample, like: Observation) -> Observation:
    seen = evaluate.at_working_precision(sample, like.steps, like.through)
    if seen is None:
        raise Fault("reference", "a random op's reference must run in the case's own dtypes")
    return seen


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(widen(tensor)) if tensor.is_complex() else tensor.double()


def _differs(draws: list[tuple[Tensor, Tensor, Tensor]]) -> str | None:
    eps = torch.finfo(draws[0][0].dtype).eps if is_inexact(draws[0][0]) else 0.0
    values = [tuple(map(_real, draw)) for draw in draws]
    if all(right.isfinite().all() for _, right, _ in values) and not all(
        got.isfinite().all() for got, _, _ in values
    ):
        return "it holds NaN or Inf, and the reference does not"
    for name, statistic in _STATISTICS.items():
        means = torch.tensor(
            [
                [float(statistic(x, other).nan_to_num(0, 0, 0).mean()) for x in (got, right)]
                for got, right, other in values
            ],
            dtype=torch.float64,
            device="cpu",
        )
        gaps = means[:, 0] - means[:, 1]
        noise = (
            float(gaps.std()) / math.sqrt(len(gaps))
            if len(gaps) >= FEWEST_FOR_SCATTER
            else math.inf
        )
        rounding = max(ROUNDINGS_APART * eps, MOVED_REFERENCE) * float(means.abs().max())
        if abs(float(gaps.mean())) > T_LIMIT * noise + rounding:
            ours, theirs = means.mean(0).tolist()
            return f"its {name} is {ours:.4g}, and the reference's is {theirs:.4g}"
    return None
