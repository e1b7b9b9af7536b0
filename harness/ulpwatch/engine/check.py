"""Runs one case of a check in one mode."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from ulpwatch.engine.calls.observe import Observation, observe
from ulpwatch.engine.calls.program import Program, eager_program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Fault, Unsupported
from ulpwatch.engine.judge import distribution, suggestions
from ulpwatch.engine.judge.assess import Assessment, assess
from ulpwatch.engine.modes.base import Mode
from ulpwatch.engine.probes.context import ProbeContext, run_probe
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.names import PROBES
from ulpwatch.report import Measurement


class Progress(Protocol):
    """Tells the supervisor what to report should this process die."""

    def stage(self, name: str) -> None: ...
    def so_far(self, measured: Measurement) -> None: ...


@contextmanager
def explained(mode: Mode, samples: Sequence[Sample]) -> Iterator[None]:
    """Turns an exception from the op, or from what traced it, into a `Fault`."""
    try:
        yield
    except (Fault, Unsupported):
        raise
    except Exception as error:
        raise Fault("exception", mode.explain(error, samples)) from error


def run_check(draws: Draws, mode: Mode, measured: Measurement, progress: Progress) -> Measurement:
    if mode.instead_of_judging:
        return mode.instead_of_judging(draws, measured, progress.stage)
    progress.stage("the reference")
    groups = mode.groups(draws.pooled, draws.spec.period)
    pair = groups[0][0].pair
    steps = draws.case.steps
    if steps == 1 and pair.state.trainable():
        steps = mode.trains

    runs: list[tuple[Sample, Observation]] = []
    notes, compile_seconds = [], None
    for samples in groups:
        progress.stage("tracing")
        with explained(mode, samples):
            started = time.perf_counter()
            program = mode.prepare(samples)
            for sample in samples:
                runs.append((sample, _observe_in_stages(program, sample, steps, progress)))
                if compile_seconds is None and not mode.probes:
                    compile_seconds = round(time.perf_counter() - started, 3)
            program.finish()
        notes += program.notes
    if not mode.probes and all(len(samples) == 1 for samples in groups):
        notes.append("not replayed on fresh data: each draw has its own scalars or captured values")
    if unpaired := sorted(set(pair.state.trainable()) - set(pair.shared)):
        notes.append(f"not compared, as the reference has no match: {', '.join(unpaired[:8])}")

    first = runs[0][1]
    if program.differentiable(first.returned) and not first.differentiable:
        notes.append("forward only: what compare gives carries no gradient")

    progress.stage("the reference")
    found = _assess(draws, runs)
    if found.faults and not draws.case.random:
        sample, seen = next((run for run in runs if _assess(draws, [run]).faults), runs[0])
        found.notes += suggestions.suggest(found, seen, draws.expected(sample, seen))
    if not found.outputs and not found.faults:
        raise Fault("output", "neither the op nor the reference gives or changes a tensor")
    measured = replace(
        with_faults(measured, found.faults),
        outputs=found.reported(),
        notes=tuple(dict.fromkeys([*notes, *found.notes])),
        inputs=draws.fingerprint,
        compile_seconds=compile_seconds,
    )
    progress.so_far(measured)
    if mode.probes:
        return _probe(ProbeContext(draws, runs, found, progress.stage), measured, progress)
    if found.faults and mode.blame is not None:
        progress.stage("the search for the layer at fault")
        wrong = (x for x in groups if _assess(draws, [r for r in runs if r[0] in x]).faults)
        layer = _blame(draws, mode, next(wrong, groups[0]), steps)
        return replace(measured, reason=f"{measured.reason} ({layer})")
    return measured


def _observe_in_stages(
    program: Program, sample: Sample, steps: int, progress: Progress
) -> Observation:
    where = f" at {sample.label}" if sample.label else ""
    progress.stage(f"forward{where}")
    return observe(program, sample, steps, between=lambda: progress.stage(f"backward{where}"))


def with_faults(measured: Measurement, faults: dict[str, str]) -> Measurement:
    """Adds faults to a result. The first that it ever got stays its reason."""
    if not faults:
        return measured
    reason = measured.reason if measured.faults else next(iter(faults.values()))
    return replace(measured, status="fail", reason=reason, faults=(*measured.faults, *faults))


def _assess(draws: Draws, runs: Sequence[tuple[Sample, Observation]]) -> Assessment:
    if draws.case.random:
        return distribution.assess(runs)
    return assess([(seen, draws.expected(sample, seen)) for sample, seen in runs])


def _probe(context: ProbeContext, measured: Measurement, progress: Progress) -> Measurement:
    for name in PROBES:
        status, fault = run_probe(name, context)
        measured = replace(
            measured, probes=measured.probes | {name: status}, stress=dict(context.stress)
        )
        if fault is not None:
            sentence = f"{name} probe: {fault}"
            if measured.faults:
                measured = replace(measured, notes=(*measured.notes, sentence))
            measured = with_faults(
                measured, dict.fromkeys([name, fault.name, *fault.parts], sentence)
            )
        progress.so_far(measured)
    return replace(measured, notes=tuple(dict.fromkeys([*measured.notes, *context.notes])))


def _blame(draws: Draws, mode: Mode, samples: list[Sample], steps: int) -> str:
    def is_wrong(samples: list[Sample]) -> Callable[[Program], bool]:
        return lambda program: bool(
            _assess(draws, [(s, observe(program, s, steps)) for s in samples]).faults
        )

    assert mode.blame is not None
    try:
        if is_wrong(samples)(eager_program(samples[0])):
            return "in eager too"
        return f"from {mode.blame(samples, is_wrong(samples))}"
    except Exception:
        return "the layer at fault is unknown"
