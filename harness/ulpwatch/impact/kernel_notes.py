"""What a commit did to its kernels that no result's verdict shows. None of it fails the commit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ulpwatch.impact.changes import Changes
from ulpwatch.impact.coverage import coverage, cuda_kernels
from ulpwatch.reach import INSTALLED, Reach, Record, Registers
from ulpwatch.report import KernelNote, KernelNoteKind, Report, Result
from ulpwatch.timings import MOST_KERNELS

#: A kernel that spilled before is named again only if it spills this many times as much.
_SPILL_GROWTH = 1.5


class _Pair(NamedTuple):
    """One result that passed on both commits, on the same inputs."""

    old: Result
    new: Result
    before: Reach
    after: Reach


def with_kernel_notes(report: Report, baseline: Report | None, *, is_whole: bool = True) -> Report:
    """`is_whole` says that all the checks and tests were selected."""
    if not (baseline and baseline.record and report.record):
        return replace(report, kernel_notes=())
    old, new = baseline.record, report.record
    before = {result.key: result for result in baseline.results}
    pairs = [
        _Pair(was, now, old.reaches[was.reach], new.reaches[now.reach])
        for now in report.results
        if (was := before.get(now.key))
        and was.status == now.status == "pass"
        and was.inputs == now.inputs
        and (was.reach != now.reach or now.timings)
        and was.reach in old.reaches
        and now.reach in new.reaches
    ]
    notes = [*_not_called(pairs, old, new), *_spills_of_triton(pairs), *_spills_of_cuda(old, new)]
    if is_whole and not report.errors:
        # A crash leaves no record, so such a result is taken to reach what it did on the baseline.
        lost = (one.key for one in report.results if one.status in ("crash", "timeout"))
        results = [*report.results, *(before[key] for key in lost if key in before)]
        notes += _unreached(results, old, new)
    return replace(report, kernel_notes=tuple(notes))


def _unreached(results: Sequence[Result], old: Record, new: Record) -> Iterator[KernelNote]:
    """A definition that has only moved to another file keeps its digest."""
    known = {x.digest for module in old.modules.values() for x in module.definitions.values()}
    for kernel in coverage(replace(new, reaches=old.reaches | new.reaches), results):
        file, _, name = (new.ops.get(kernel.name) or kernel.name).partition("::")
        definition = new.modules[file].definitions.get(name) if file in new.modules else None
        is_changed = definition.digest not in known if definition else kernel.name not in old.ops
        if is_changed and not kernel.checks:
            yield KernelNote("unreached", kernel.label)


def _not_called(pairs: Sequence[_Pair], old: Record, new: Record) -> Iterator[KernelNote]:
    losers: dict[str, list[Result]] = defaultdict(list)
    changes = Changes(old, new)
    for pair in pairs:
        was, now = _called(pair)
        # A derived input that was left out for its cost may have been all that called a kernel.
        tried_as_much = pair.old.derived.keys() <= pair.new.derived.keys()
        if not (now < was and (tried_as_much or not now)):
            continue
        # With no change to explain it, another result has come first and filled a cache.
        if changes.for_all or changes.affects(pair.before):
            for kernel in was - now:
                if not (now and _may_be_folded_in(kernel, pair, old, new)):
                    losers[kernel].append(pair.new)
    for kernel, results in sorted(losers.items()):
        yield _note("not called", kernel, "", results)


def _called(pair: _Pair) -> tuple[set[str], set[str]]:
    was, now = set(pair.before.kernels), set(pair.after.kernels)
    if _has_whole_profile(pair.old) and _has_whole_profile(pair.new):
        was |= cuda_kernels(pair.old, pair.before)
        now |= cuda_kernels(pair.new, pair.after)
    return was, now


def _has_whole_profile(result: Result) -> bool:
    return 0 < max((len(t.kernels) for t in result.timings.values()), default=0) < MOST_KERNELS


def _may_be_folded_in(kernel: str, pair: _Pair, old: Record, new: Record) -> bool:
    """Whether the result's other kernels may do its work: it is gone, or was only a wrapper."""
    if kernel not in pair.before.kernels:  # Of a CUDA kernel, only a profile tells.
        return bool(cuda_kernels(pair.new, pair.after))
    if kernel in old.ops:
        return bool(old.ops[kernel]) or kernel not in new.ops
    file, _, name = kernel.partition("::")
    is_gone = file not in new.modules or name not in new.modules[file].definitions
    return is_gone and not all(new.ops.get(other) for other in pair.after.kernels)


def _spills_of_triton(pairs: Sequence[_Pair]) -> Iterator[KernelNote]:
    found: dict[str, list[tuple[int, str, Result]]] = defaultdict(list)
    for pair in pairs:
        for name, spilled, change in _grown(pair.before.registers, pair.after.registers):
            found[name].append((spilled, change, pair.new))
    for name, instances in sorted(found.items()):
        instances.sort(key=lambda instance: -instance[0])
        yield _note("spills", name, instances[0][1], [result for *_, result in instances])


def _spills_of_cuda(old: Record, new: Record) -> Iterator[KernelNote]:
    was, now = (
        {name: used for kernels in record.registers.values() for name, used in kernels.items()}
        for record in (old, new)
    )
    for name, _, change in sorted(_grown(was, now)):
        yield KernelNote("spills", name, change)


def _grown(
    before: Mapping[str, Registers], after: Mapping[str, Registers]
) -> Iterator[tuple[str, int, str]]:
    """A kernel that only one side has may be renamed, or another choice of the autotuner's."""
    for name in before.keys() & after.keys():
        was, now = before[name], after[name]
        if now.spilled > was.spilled * _SPILL_GROWTH:
            sizes = f"{was.spilled:,} → {now.spilled:,} bytes of local memory per thread"
            yield name, now.spilled, f"{sizes}, {was.used} → {now.used} registers"


def _note(kind: KernelNoteKind, kernel: str, change: str, results: Sequence[Result]) -> KernelNote:
    name = kernel.removeprefix(INSTALLED)
    return KernelNote(kind, name, change, *results[0].key, len(results) - 1)
