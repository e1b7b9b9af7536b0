"""Which results have other bits than their baseline's."""

from __future__ import annotations

from collections import Counter

from ulpwatch.names import without_parameters
from ulpwatch.report import Report
from ulpwatch.verdict.compare import results_by_key

_MOST_NAMED = 20


def other_bits(report: Report, baseline: Report | None) -> tuple[str, list[str]]:
    """A sentence, and the results that it speaks of. If they are many, each check has one line."""
    before = results_by_key(baseline) if baseline else {}
    compared, differing = 0, []
    for new in report.results:
        old = {one.name: one.digest for one in before[new.key].outputs} if new.key in before else {}
        pairs = [(old[x.name], x.digest) for x in new.outputs if x.digest and old.get(x.name)]
        compared += bool(pairs)
        if any(then != now for then, now in pairs):
            differing.append(new)
    if not compared:
        return "", []
    if not differing:
        return f"Every result whose bits were compared ({compared:,}) has the baseline's.", []
    names = [f"{one.case} {one.mode}" for one in differing]
    if len(names) > _MOST_NAMED:
        checks = Counter(without_parameters(one.node_id) or one.check for one in differing)
        names = [f"{check} ({count:,})" for check, count in checks.most_common(_MOST_NAMED)]
        if len(checks) > _MOST_NAMED:
            names.append(f"and {len(checks) - _MOST_NAMED:,} more")
    verb = "has" if len(differing) == 1 else "have"
    return f"{len(differing):,} of {compared:,} results {verb} other bits than the baseline:", names
