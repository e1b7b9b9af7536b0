"""Runs one case of a check in one mode."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.calls.program import Program, eager_program
from ulpwatch.engine.calls.variant import Variant, call
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.environment import reusing_freed_memory
from ulpwatch.engine.errors import Fault, Unsupported
from ulpwatch.engine.judge import distribution, suggestions
from ulpwatch.engine.judge.assess import assess
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.modes.base import Mode, Stage
from ulpwatch.engine.probes.context import ProbeContext, Probed
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.same_bits import hashes, traces
from ulpwatch.engine.same_bits.verdicts import reference_is_unchanged
from ulpwatch.names import PROBES
from ulpwatch.protocol.suites import Earlier
from ulpwatch.report import Bits, Measurement

_NOTED_FAILURES = 2
_IN_EAGER = "the same calls in eager mode"
#: What torch's tracers say of a call into an extension, and of an op that has no fake kernel.
_UNTRACEABLE = re.compile(
    r"created with pybind|no fake impl|data pointer|data is not allocated|with Meta tensors"
)
_TRACE_OR_DROP = (
    "this mode cannot pass until the kernel is a custom op with a fake kernel, "
    "so make it one, or drop the mode from `modes` in the config"
)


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
        sentence = mode.explain(error, samples)
        if not mode.probes and _UNTRACEABLE.search(f"{error} {error.__cause__}"):
            sentence = f"{sentence.rstrip('.')}; {_TRACE_OR_DROP}"
        raise Fault("exception", sentence) from error


@reusing_freed_memory()
def run_check(
    draws: Draws,
    mode: Mode,
    measured: Measurement,
    progress: Progress,
    earlier: Earlier | None = None,
) -> Measurement:
    """What gives the `earlier` bits is not judged again, nor traced if that can be spared."""
    if mode.instead_of_judging:
        return mode.instead_of_judging(draws, measured, progress.stage)
    progress.stage("the reference")
    groups = mode.groups(draws.pooled, draws.spec.period)
    steps = draws.case.steps
    if steps == 1 and groups[0][0].pair.state.trainable():
        steps = mode.trains
    measured = replace(measured, inputs=draws.fingerprint)
    if earlier and not reference_is_unchanged(draws, earlier):
        earlier = None
    if earlier and not mode.probes:
        progress.stage(_IN_EAGER)
        if traces.would_give_the_same(draws, groups, steps, earlier):
            return _as_judged(measured, earlier)

    calls = _call_each(mode, groups, steps, progress.stage)
    runs = calls.runs
    bits = hashes.of_case(draws, (seen for _, seen in runs)) if mode.probes else ""
    if earlier and bits == earlier.bits.ordinary:
        judge = partial(_assess, draws, runs)
        context = ProbeContext(draws, runs, judge, progress.stage, bits, earlier)
        return _probe(context, _as_judged(measured, earlier), progress)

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
        notes=tuple(dict.fromkeys([*calls.notes, *found.notes])),
        compile_seconds=calls.compile_seconds,
    )
    progress.so_far(measured)
    if not (mode.probes or found.faults) and calls.are_like_eagers:
        progress.stage(_IN_EAGER)
        bits = traces.hash_in_eager(draws, groups, steps)
    if bits and not found.faults:
        measured = replace(measured, bits=Bits(bits, measured.notes))
    if mode.probes:
        context = ProbeContext(draws, runs, lambda: found, progress.stage, bits)
        return _probe(context, measured, progress)
    if found.faults and mode.blame is not None:
        progress.stage("the search for the layer at fault")
        wrong = (x for x in groups if _assess(draws, [r for r in runs if r[0] in x]).faults)
        layer = _blame(draws, mode, next(wrong, groups[0]), steps)
        return replace(measured, reason=f"{measured.reason} ({layer})")
    return measured


@dataclass
class _Calls:
    """The ordinary calls of a case in one mode.

    Attributes:
        are_like_eagers: Whether they gave no custom op what an eager call would not.
    """

    runs: list[tuple[Sample, Observation]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    compile_seconds: float | None = None
    are_like_eagers: bool = True


def _call_each(mode: Mode, groups: list[list[Sample]], steps: int, stage: Stage) -> _Calls:
    calls, pair = _Calls(), groups[0][0].pair
    for samples in groups:
        stage("tracing")
        with explained(mode, samples):
            started = time.perf_counter()
            program = mode.prepare(samples)
            for sample in samples:
                calls.runs.append((sample, _call(program, sample, steps, stage)))
                if calls.compile_seconds is None and not mode.probes:
                    calls.compile_seconds = round(time.perf_counter() - started, 3)
            if not (mode.probes or traces.calls_kernels_as_eager_does(program, samples[0], steps)):
                calls.are_like_eagers = False
            program.finish()
        calls.notes += program.notes
    notes, first = calls.notes, calls.runs[0][1]
    if not mode.probes and all(len(samples) == 1 for samples in groups):
        notes.append("not replayed on fresh data: each draw has its own scalars or captured values")
    if unpaired := sorted(set(pair.state.trainable()) - set(pair.shared)):
        notes.append(f"not compared, as the reference has no match: {', '.join(unpaired[:8])}")
    if program.differentiable(first.returned) and not first.differentiable:
        notes.append("forward only: what compare gives carries no gradient")
    return calls


def _as_judged(measured: Measurement, earlier: Earlier) -> Measurement:
    bits = replace(earlier.bits, variants={})
    return replace(measured, outputs=earlier.outputs, notes=bits.notes, bits=bits, same_bits=True)


def _call(
    program: Program, sample: Sample, steps: int, stage: Callable[[str], None] = lambda name: None
) -> Observation:
    return call(
        Variant(sample, steps, program=lambda _: program), lambda name: stage(name + sample.at)
    )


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
        measured = _with_probe(measured, name, context.run(name))
        progress.so_far(measured)
    bits = measured.bits and replace(measured.bits, variants=context.verdicts.right)
    return replace(measured, bits=bits)


def _with_probe(measured: Measurement, probe: str, probed: Probed) -> Measurement:
    trials = {f"{probe} {what}": found for what, found in probed.trials.items()}
    sentences = [f"{probe} probe: {failure}" for failure in probed.failures.values()]
    # The result's reason is its first fault. The notes have the next few.
    notes = (sentences if measured.faults else sentences[1:])[:_NOTED_FAILURES]
    measured = replace(
        measured,
        probes=measured.probes | {probe: probed.status},
        probed=measured.probed | {name: found.outcome for name, found in trials.items()},
        ratios=measured.ratios | {name: x.ratio for name, x in trials.items() if x.ratio},
        garbage=(*measured.garbage, *(name for name, x in trials.items() if x.is_garbage)),
        stress=measured.stress | probed.stress,
        notes=tuple(dict.fromkeys([*measured.notes, *probed.notes, *notes])),
    )
    if not sentences:
        return measured
    return with_faults(measured, dict.fromkeys([probe, *probed.faults], sentences[0]))


def _blame(draws: Draws, mode: Mode, samples: list[Sample], steps: int) -> str:
    def is_wrong(samples: list[Sample]) -> Callable[[Program], bool]:
        return lambda program: bool(
            _assess(draws, [(s, _call(program, s, steps)) for s in samples]).faults
        )

    assert mode.blame is not None
    try:
        if is_wrong(samples)(eager_program(samples[0])):
            return "in eager too"
        return f"from {mode.blame(samples, is_wrong(samples))}"
    except Exception:
        return "the layer at fault is unknown"
