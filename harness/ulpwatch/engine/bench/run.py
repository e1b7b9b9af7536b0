"""Runs one case of a benchmark in one mode."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from torch import Tensor

from ulpwatch.engine.bench import kernel_timing, timing
from ulpwatch.engine.bench.workload import Workload
from ulpwatch.engine.calls.observe import Observation, observe
from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.check import Progress, explained
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.judge.form import match
from ulpwatch.engine.modes.base import Mode
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.reference.precision import epsilon
from ulpwatch.engine.tensors import dtype_name, is_inexact, widen
from ulpwatch.names import kernels_of
from ulpwatch.report import Measurement, Timing
from ulpwatch.verdict.thresholds import BENCHMARK_FACTOR, BENCHMARK_MOST, CHANNEL_FACTOR


def run_benchmark(
    draws: Draws, mode: Mode, measured: Measurement, progress: Progress
) -> Measurement:
    progress.stage("the op")
    workload = Workload(draws, mode)
    program, sample, seen = workload.program, workload.samples[0], workload.seen
    progress.stage("the reference")
    plain = evaluate.at_working_precision(sample, 1, seen.through)
    right = plain or evaluate.in_fp64(sample, 1, seen.through)[0]
    _sanity_check(seen, right, sample, "", typed=plain is not None)

    programs = [program] if plain is None else [program, evaluate.plain_program(sample)]
    timings, notes = {}, []
    with explained(mode, workload.samples):
        for direction in workload.directions:
            progress.stage(f"timing {direction}")
            timings[direction] = _time(workload, programs, direction)
        if kernel_timing.applies_to(draws.device):
            for direction in workload.directions:
                progress.stage(f"timing {kernels_of(direction)}")
                try:
                    timings |= _time_kernels(workload, programs, direction, timings[direction])
                except kernel_timing.NotProfiled as cause:
                    notes.append(f"the kernels were not timed apart from the call: {cause}")
        after = observe(program, sample)
    _sanity_check(after, right, sample, "after timing, ", typed=plain is not None)
    return replace(
        measured,
        timings=timings,
        compile_seconds=None if mode.probes else round(workload.seconds_to_prepare, 3),
        notes=tuple(dict.fromkeys([*program.notes, *notes])),
        inputs=workload.fingerprint(),
    )


def _time(workload: Workload, programs: Sequence[Program], direction: str) -> Timing:
    device = workload.samples[0].pair.device
    setups = [workload.setup(program, direction) for program in programs]
    with programs[0].context():
        samples = timing.time_in_turn(setups, device)
        peak = None
        with suppress(RuntimeError):  # Another profiler may be running.
            peak = timing.peak_memory(setups[0], device)
    return replace(_timing(workload, direction, *samples), peak_memory=peak)


def _time_kernels(
    workload: Workload, programs: Sequence[Program], direction: str, whole: Timing
) -> dict[str, Timing]:
    """It gives nothing for a call that launches nothing."""
    device, recorded = workload.samples[0].pair.device, []
    with programs[0].context():
        for program, seconds in zip(programs, (whole.median, whole.reference_median), strict=False):
            setup, count = workload.setup(program, direction), timing.batch_size(seconds or 0)
            calls: list[list[kernel_timing.Span]] = []
            while len(calls) < timing.MIN_SAMPLES:
                calls += kernel_timing.record(setup, count, device)
            recorded.append(calls[-timing.MAX_SAMPLES :])
    samples = [[float(f"{kernel_timing.busy_seconds(x):.5g}") for x in calls] for calls in recorded]
    found = _timing(workload, direction, *samples)
    kernels = kernel_timing.list_kernels(recorded[0])
    return {kernels_of(direction): replace(found, kernels=kernels)} if found.median else {}


def _timing(
    workload: Workload, direction: str, ours: Sequence[float], theirs: Sequence[float] = ()
) -> Timing:
    case, median = workload.samples[0].pair.case, statistics.median(ours)

    def rate(amount: int | Mapping[str, int] | None) -> float | None:
        amounts = amount if isinstance(amount, Mapping) else {"forward": amount}
        count = amounts.get(direction)
        return float(f"{count / median:.4g}") if count and median else None

    return Timing(
        samples=tuple(ours),
        median=median,
        reference_median=statistics.median(theirs or [0]) or None,
        bytes_per_second=rate(case.bytes),
        flops_per_second=rate(case.flops),
    )


def _sanity_check(
    seen: Observation, right: Observation, sample: Sample, when: str, *, typed: bool
) -> None:
    """Refuses to time a wrong answer. Benchmarks are too large for the checks' finer measure."""
    for key, got, problem in match(seen, right, sample, any_dtype=not typed):
        if problem:
            raise Fault(str(key), f"{when}{key}: {problem}")
        if sample.pair.case.random or not got.numel():
            continue
        inputs = [x for x in (got, *sample.leaves, *sample.pair.initial.values()) if is_inexact(x)]
        case = sample.pair.case
        types = [dtype_name(x.dtype) for x in inputs] + [case.computes_in]
        eps = max(map(epsilon, filter(None, types)), default=epsilon("float32"))
        limit = min(BENCHMARK_MOST, BENCHMARK_FACTOR * math.sqrt(eps))
        limit = max(limit, CHANNEL_FACTOR * (case.approximate or 0))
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
