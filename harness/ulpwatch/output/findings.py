"""Findings as text, for the terminal, JUnit and pytest."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from ulpwatch.output.text import printable
from ulpwatch.report import Finding, Result

_NAMED = 5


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
    lines = [finding.summary, finding.reason, *how_to_keep(finding)]
    lines.append(f"show: {result.with_flags(finding.command)}")
    lines += ["to dismiss it, end ulpwatch.toml with:", textwrap.indent(dismissal(finding), "  ")]
    body = textwrap.indent("\n".join(lines), "  ")
    return printable(f"FINDING  {result.case} {result.mode}{more}\n{body}")


def by_id(results: Iterable[Result]) -> Iterator[tuple[Result, Finding, int]]:
    """Each finding once, with the number of its other instances. The likeliest come first.

    The instance that stands for them is a new one, if there is one.
    """
    found: dict[str, list[tuple[Result, Finding]]] = {}
    for result in results:
        for finding in result.findings:
            found.setdefault(finding.id, []).append((result, finding))
    shown = [
        (*min(instances, key=lambda pair: (pair[1].folded, not pair[1].is_new)), len(instances) - 1)
        for instances in found.values()
    ]
    yield from sorted(shown, key=lambda instance: (instance[1].folded, instance[1].rank))


def folded_line(instances: Sequence[tuple[Result, Finding, int]]) -> str:
    """One sentence for findings on inputs that hardly anyone would pass."""
    names = [finding.id for _, finding, _ in instances]
    more = f" and {len(names) - _NAMED} more" if names[_NAMED:] else ""
    how = "on empty, mismatched or absurd arguments, where the op fails loudly"
    return f"{len(names)} more {how}: {'; '.join(names[:_NAMED])}{more}"


def render(results: Iterable[Result]) -> Iterator[str]:
    """New findings in full, and those that the baseline has in a line each."""
    instances = list(by_id(results))
    shown = [instance for instance in instances if not instance[1].folded]
    yield from (describe(*instance) for instance in shown if instance[1].is_new)
    yield "\n".join(
        printable(f"{result.case} {result.mode}: as on the baseline, {finding.summary}")
        for result, finding, _ in shown
        if finding.on_baseline and not finding.dismissed
    )
    if folded := [one for one in instances if one[1].folded and not one[1].dismissed]:
        yield printable(f"FINDINGS  {folded_line(folded)}")
