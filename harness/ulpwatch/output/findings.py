"""Findings as text, for the terminal, JUnit and pytest."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Iterator

from ulpwatch.output.text import printable
from ulpwatch.report import Finding, Result


def dismissal(finding: Finding) -> str:
    """The lines that dismiss it, at the end of a config that has no such table yet."""
    return f'[dismissed]\n{json.dumps(finding.id, ensure_ascii=False)} = "the reason"'


def how_to_keep(finding: Finding) -> list[str]:
    """Its smallest input, and the check that holds the op to that."""
    lines = [f"smallest input: {finding.arguments}"] if finding.arguments else []
    if finding.snippet:
        lines += ["as a check, to paste into the suite:", textwrap.indent(finding.snippet, "  ")]
    return lines


def describe(result: Result, finding: Finding, others: int = 0) -> str:
    """`others` counts further cases of the same check that have it."""
    more = f" and {others} more" if others else ""
    lines = [finding.summary, finding.reason, *how_to_keep(finding), f"show: {finding.command}"]
    lines += ["to dismiss it, end ulpwatch.toml with:", textwrap.indent(dismissal(finding), "  ")]
    body = textwrap.indent("\n".join(lines), "  ")
    return printable(f"FINDING  {result.case} {result.mode}{more}\n{body}")


def by_id(results: Iterable[Result]) -> Iterator[tuple[Result, Finding, int]]:
    """Each finding once, a new instance of it if there is one, with the number of the others."""
    found: dict[str, list[tuple[Result, Finding]]] = {}
    for result in results:
        for finding in result.findings:
            found.setdefault(finding.id, []).append((result, finding))
    for instances in found.values():
        yield *max(instances, key=lambda pair: pair[1].is_new), len(instances) - 1


def render(results: Iterable[Result]) -> Iterator[str]:
    """New findings in full, and those that the baseline has in a line each."""
    shown = list(by_id(results))
    yield from (describe(*instance) for instance in shown if instance[1].is_new)
    yield "\n".join(
        printable(f"{result.case} {result.mode}: as on the baseline, {finding.summary}")
        for result, finding, _ in shown
        if finding.on_baseline and not finding.dismissed
    )
