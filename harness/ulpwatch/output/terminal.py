"""A report as text for a terminal or a log."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from ulpwatch.figures import ulps
from ulpwatch.names import call_of
from ulpwatch.output import acceptance, audit, calls, findings, kernel_notes, tests
from ulpwatch.output.bits import other_bits
from ulpwatch.output.like_failures import by_cause, fold_errors, likewise
from ulpwatch.output.text import duration, printable
from ulpwatch.report import (
    FAILING,
    HISTOGRAM_EDGES,
    Detail,
    Measurement,
    Output,
    Report,
    Result,
    Timing,
)
from ulpwatch.verdict.costs import describe_pace
from ulpwatch.verdict.judgement import judge, severity

_SHADES = " .:*#@"
_KERNELS_SHOWN = 5
_TIMING_HEADER = ("", "median", "plain", "rate", "peak memory", "paired")
_COLOURS = {"pass": 32, "fail": 31, "crash": 31, "timeout": 31, "regressed": 31, "known": 33}


def progress_line(result: Measurement, done: int, total: int) -> str:
    cost = f"{result.seconds:.1f} s{', the same bits as before' if result.same_bits else ''}"
    line = f"[{done}/{total}] {result.status}  {result.case} {result.mode} ({cost})"
    if result.status in FAILING and result.reason:
        line += f"\n  {result.reason.splitlines()[0]}"
    return printable(line)


def render(
    report: Report, baseline: Report | None = None, against: str = "", *, colour: bool = False
) -> str:
    """`against` is the baseline's name."""
    of_suites = (r for r in report.results if not (r.node_id or r.is_call))
    checks = [_check_row(r) for r in of_suites if r.kind == "check"]
    own = [result for result in report.results if result.node_id]
    wrong = [r for r in report.results if r.status in FAILING or r.newly_wrong]
    wrong.sort(key=lambda result: (not result.newly_wrong, severity(result)))
    causes = by_cause(wrong)
    beyond = [alike for alike in causes if alike[0].node_id][tests.MOST_LISTED :]
    unexplained = {result.key for alike in beyond for result in alike}
    benchmarks = [row for r in report.results if r.kind == "benchmark" for row in _timing_rows(r)]
    blocks = [
        _grid(
            ["check", "mode", "status", "change", "rms", "plain", "budget", "of"], checks, colour
        ),
        _grid(["benchmark", "mode", "status", "change", *_TIMING_HEADER], benchmarks, colour),
        _grid(
            ["benchmark", "mode", "", "time", "launches", "kernel"], _kernel_rows(report), colour
        ),
        _grid(*tests.table(own), colour),
        _grid(*calls.table([result for result in report.results if result.is_call]), colour),
        "\n".join(_remarks(report)),
        *findings.render(report.results),
        *map(_notes_on_kernels, kernel_notes.grouped(report.kernel_notes)),
        *(_explain_all(alike) for alike in causes if alike[0].key not in unexplained),
        f"{len(unexplained)} more tests are wrong; --json and --junit list them"
        if unexplained
        else "",
        _how_to_accept(wrong),
        *(f"error: {printable(error)}" for error in fold_errors(report.errors)),
        _other_bits(report, baseline),
        _totals(report),
        printable(f"The baseline is {against}.") if against else "",
        _verdict(report),
    ]
    return "\n\n".join(block for block in blocks if block)


def explain(result: Result) -> str:
    """Everything known about what is wrong with a result."""
    word = result.status if result.status in FAILING or not result.newly_wrong else "regressed"
    lines = [result.reason, *(f"also: {cause.reason}" for cause in result.further_causes)]
    lines += [f"note: {note}" for note in result.notes]
    if result.accepted_why:
        lines.append(f"accepted: {result.accepted_why}")
    for output in [o for o in result.outputs if result.blames(o.name)][:2]:
        if output.detail is not None:
            lines += _detail(output, output.detail)
    for number, broken in enumerate(result.broken):
        if number == 0 and result.broken_input is not None:
            lines += findings.how_to_keep(broken)
        else:
            lines.append(f"also {broken.summary}: {result.with_flags(broken.command)}")
    lines += (result.with_baseline_check or result).traceback.splitlines()[-20:]
    if not result.with_baseline_check:  # The commit's own check would show nothing.
        lines.append(f"rerun: {result.command}")
    body = textwrap.indent("\n".join(lines), "  ")
    return printable(f"{word.upper()}  {result.case} {result.mode}\n{body}")


def _explain_all(alike: Sequence[Result]) -> str:
    first, *others = alike
    if not others:
        return explain(first)
    return f"{explain(first)}\n  {printable(likewise([one.case for one in others], 'test'))}"


def _check_row(result: Result) -> list[str]:
    row = [result.case, result.mode, result.status, result.change or ""]
    measured = [output for output in result.outputs if output.budget is not None]
    if not measured:
        return [*row, "", "", "", ""]
    worst = max(measured, key=lambda o: (o.name in result.faults, o.rms / (o.budget or 1e9)))
    plain = ulps(worst.plain.rms) if worst.plain else ""
    return [
        *row,
        ulps(worst.rms),
        plain,
        ulps(worst.budget) if worst.budget else "exact",
        worst.name,
    ]


def _timing_rows(result: Result) -> list[list[str]]:
    row = [result.case, result.mode, result.status, result.change or ""]
    rows = [[*row, name, *_timing_cells(timing)] for name, timing in result.timings.items()]
    return rows or [row + [""] * len(_TIMING_HEADER)]


def _kernel_rows(report: Report) -> list[list[str]]:
    return [
        [*result.key, call_of(name), duration(one.seconds), f"{one.launches:g}", one.name[:80]]
        for result in report.results
        for name, timing in result.timings.items()
        for one in timing.kernels[:_KERNELS_SHOWN]
    ]


def _timing_cells(timing: Timing) -> list[str]:
    rates = [(timing.bytes_per_second, "GB/s"), (timing.flops_per_second, "GFLOP/s")]
    return [
        duration(timing.median),
        duration(timing.reference_median) if timing.reference_median else "",
        ", ".join(f"{rate / 1e9:,.1f} {unit}" for rate, unit in rates if rate),
        "" if timing.peak_memory is None else f"{timing.peak_memory / 2**20:,.1f} MiB",
        describe_pace(timing.paired) if timing.paired else "",
    ]


def _grid(header: Sequence[str], rows: Sequence[Sequence[str]], colour: bool) -> str:
    if not rows:
        return ""
    rows = [[printable(cell) for cell in row] for row in rows]
    columns = [i for i in range(len(header)) if any(row[i] for row in rows)]
    widths = {i: max(len(row[i]) for row in (header, *rows)) for i in columns}

    def cell(text: str, i: int) -> str:
        padded = text.ljust(widths[i])
        return f"\x1b[{_COLOURS[text]}m{padded}\x1b[0m" if colour and text in _COLOURS else padded

    return "\n".join(
        "  ".join(cell(row[i], i) for i in columns).rstrip() for row in (header, *rows)
    )


def _remarks(report: Report) -> Iterator[str]:
    """Reasons and notes of what did not fail, each said once."""
    cases: dict[str, list[Result]] = {}
    for result in report.results:
        if result.is_call and result.status != "pass":  # Its row has the reason.
            continue
        if result.status not in FAILING and not result.newly_wrong:
            for remark in dict.fromkeys(filter(None, (result.reason, *result.notes))):
                cases.setdefault(remark, []).append(result)
    for remark, (first, *others) in cases.items():
        more = f" and {len(others)} more" if others else ""
        yield printable(f"{first.case} {first.mode}{more}: {remark}")


def _notes_on_kernels(group: kernel_notes.Group) -> str:
    lines = "\n  ".join([group.meaning, *group.lines(str)])
    return printable(f"NOTE  {group.heading}\n  {lines}")


def _detail(output: Output, detail: Detail) -> list[str]:
    labels = ["exact", *(f"<={edge:g}" for edge in HISTOGRAM_EDGES[1:]), "more"]
    bins = [f"{label}: {n:,}" for label, n in zip(labels, detail.histogram, strict=False) if n]
    top = max(max(row) for row in detail.map) or 1.0
    rows = [
        "".join(_SHADES[round(cell / top * (len(_SHADES) - 1))] * 2 for cell in row)
        for row in detail.map
    ]
    return [
        f"{output.name}: worst element {list(detail.index)} is {detail.value}, "
        f"reference {detail.reference}",
        f"  elements by ULP of error: {', '.join(bins)}",
        f"  where in {list(detail.shape)} (@ is {ulps(top)} ULP):",
        *(f"    |{row}|" for row in rows),
    ]


def _verdict(report: Report) -> str:
    """The sentence that a server would give, if the report was compared with a baseline."""
    if report.errors or not any(result.change for result in report.results):
        return ""
    judgement = judge(report)
    accepted = ", all accepted" if judgement.accepted else ""
    return printable(f"Against the baseline{accepted}: {judgement.reason}")


def _other_bits(report: Report, baseline: Report | None) -> str:
    sentence, names = other_bits(report, baseline)
    return printable("\n  ".join([sentence, *names]))


def _how_to_accept(wrong: Sequence[Result]) -> str:
    lines = acceptance.lines_to_paste(wrong)
    return lines and f"{textwrap.fill(acceptance.HOW, 100)}\n\n{lines}"


def _totals(report: Report) -> str:
    counts: Counter[str] = Counter(
        "removed" if r.change == "removed" else r.status for r in report.results
    )
    counts.update(
        r.change for r in report.results if r.change in ("regressed", "improved", "fixed")
    )
    counts.update("flaky" for r in report.results if r.flaky)
    if not counts:
        return ""
    environment = report.environment
    where = f"{environment.get('device')} ({environment.get('device_name')})"
    totals = ", ".join(f"{count} {word}" for word, count in counts.items())
    text = f"{totals} on {where}, torch {environment.get('torch')}"
    if carried := sum(result.carried for result in report.results):
        text += f"\n{carried:,} carried over, as no change reaches them; --all runs them"
    elif report.not_carried:
        text += printable(f"\nnone carried over: {report.not_carried}")
    if tried := sum(len(result.derived) for result in report.results):
        found = [finding for _, finding, _ in findings.by_id(report.results)]
        dismissed = sum(bool(finding.dismissed) for finding in found)
        folded = sum(finding.folded and not finding.dismissed for finding in found)
        left = len(found) - dismissed - folded
        text += f"\n{tried:,} derived input{'s' * (tried != 1)} tried"
        text += f", {left} finding{'s' * (left != 1)}" if left else ""
        text += f", {folded} folded" if folded else ""
        text += f", {dismissed} dismissed" if dismissed else ""
    if own := [r for r in report.results if r.node_id and r.status == "pass"]:
        text += f"\n{tests.coverage(own)}"
    if weak := audit.summary(audit.by_line(report.results)):
        text += f"\nin the tests, {weak}; `ulpwatch audit` names them"
    return text
