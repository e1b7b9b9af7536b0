"""Runs one case of a benchmark in one mode."""

from __future__ import annotations

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine import reference, timing
from ulpwatch.engine.assess import match
from ulpwatch.engine.draws import Draws
from ulpwatch.engine.errors import Fault, Unsupported
from ulpwatch.engine.execute import Progress, explained
from ulpwatch.engine.mode import Mode
from ulpwatch.engine.observe import Observation, observe
from ulpwatch.engine.program import Program
from ulpwatch.engine.sample import Sample
from ulpwatch.engine.tensors import copy_leaves, digest, is_inexact, widen
from ulpwatch.report import Result, Timing

#: Input sets that take turns, so that the cache is not what is measured.
ROTATION = 3


def run_benchmark(draws: Draws, mode: Mode, result: Result, progress: Progress) -> Result:
    if not mode.timed:
        raise Unsupported("this mode runs forward and backward as one, so it is not timed")
    period = draws.entry.period
    samples = mode.groups(draws.first(max(ROTATION, period + 1)), period)[0]
    sample = samples[0]
    rotation = [other for other in samples if other.label == sample.label]
    progress.stage("the op")
    with explained(mode, samples):
        started = time.perf_counter()
        program = mode.prepare(samples)
        seen = observe(program, sample)
        compile_seconds = None if mode.probes else round(time.perf_counter() - started, 3)
    progress.stage("the reference")
    plain = reference.at_working_precision(sample, 1, seen.through)
    right = plain or reference.in_fp64(sample, 1, seen.through)[0]
    _sanity_check(seen, right, sample, "", typed=plain is not None)

    programs = [program] if plain is None else [program, reference.plain_program(sample)]
    timings = {}
    with explained(mode, samples):
        for direction in ("forward", "backward") if seen.through else ("forward",):
            progress.stage(f"timing {direction}")
            timings[direction] = _time(programs, rotation, direction, seen)
        after = observe(program, sample)
    _sanity_check(after, right, sample, "after timing, ", typed=plain is not None)
    return replace(
        result,
        timings=timings,
        compile_seconds=compile_seconds,
        notes=tuple(program.notes),
        inputs=digest(str(x.shape) for x in sample.tensors().values()),
    )


def _time(
    programs: Sequence[Program], rotation: Sequence[Sample], direction: str, seen: Observation
) -> Timing:
    subject = rotation[0].subject
    through = list(seen.through or ()) if direction == "backward" else None
    setups = [_setup(program, rotation, through) for program in programs]
    with programs[0].context():
        ours, *theirs = timing.time_in_turn(setups, subject.device)
        peak = None
        with suppress(RuntimeError):  # Another profiler may be running.
            peak = timing.peak_memory(setups[0], subject.device)
    median = statistics.median(ours)

    def rate(amount: int | Mapping[str, int] | None) -> float | None:
        amounts = amount if isinstance(amount, Mapping) else {"forward": amount}
        count = amounts.get(direction)
        return float(f"{count / median:.4g}") if count and median else None

    return Timing(
        samples=tuple(ours),
        median=median,
        peak_memory=peak,
        reference_median=statistics.median(theirs[0]) if theirs else None,
        bytes_per_second=rate(subject.case.bytes),
        flops_per_second=rate(subject.case.flops),
    )


def _setup(program: Program, rotation: Sequence[Sample], through: list[str] | None) -> timing.Setup:
    inputs = [(sample, copy_leaves(sample.leaves)) for sample in rotation]
    turns = itertools.cycle([(s, leaves, program.bind(s, leaves)) for s, leaves in inputs])
    upstream: dict[tuple[Sample, str], Any] = {}

    def setup() -> Callable[[], object]:
        sample, leaves, forward = next(turns)
        if through is None:
            return forward
        outputs = program.name_outputs(forward())
        names = [name for name in through if name in program.differentiable(outputs)]
        for name in names:
            if (sample, name) not in upstream:
                like = outputs[name]
                upstream[sample, name] = sample.upstream(sample, name, like.shape, like.dtype)
        sources = [x for x in leaves if isinstance(x, Tensor) and x.requires_grad]
        # Unlike `backward`, this does not spend time adding to the last call's gradients.
        return functools.partial(
            torch.autograd.grad,
            [outputs[name] for name in names],
            [*sources, *program.state.trainable().values()],
            [upstream[sample, name] for name in names],
            allow_unused=True,
        )

    return setup


def _sanity_check(
    seen: Observation, right: Observation, sample: Sample, when: str, *, typed: bool
) -> None:
    """Refuses to time a wrong answer. Benchmarks are too large for the checks' finer measure."""
    for key, got, problem in match(seen, right, sample):
        if problem and (typed or not problem.startswith("its dtype")):
            raise Fault(str(key), f"{when}{key}: {problem}")
        if sample.subject.case.random or not got.numel():
            continue
        inputs = [
            x for x in (got, *sample.leaves, *sample.subject.initial.values()) if is_inexact(x)
        ]
        limit = min(
            0.5, 4 * math.sqrt(max((torch.finfo(x.dtype).eps for x in inputs), default=1e-7))
        )
        distance = _distance(got, right.values[key])
        if not distance <= limit:
            raise Fault(str(key), f"{when}{key} differs from the reference's by {distance:.2%}")


def _distance(got: Tensor, value: Tensor) -> float:
    """The norm of the difference over the norm of `value`, a piece at a time to spare memory."""
    error = size = 0.0
    for ours, theirs in zip(*(x.reshape(-1).split(1 << 20) for x in (got, value)), strict=True):
        ours, theirs = (widen(x) if is_inexact(x) else x.double() for x in (ours, theirs))
        finite = theirs.isfinite()
        error += float((ours - theirs).where(finite, 0).abs().square().sum())
        size += float(theirs.where(finite, 0).abs().square().sum())
    return math.sqrt(error / (size or 1.0))
