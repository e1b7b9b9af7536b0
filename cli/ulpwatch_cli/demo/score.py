"""Compares the regressions that the service found with the faults that the demo planted."""

from collections.abc import Sequence

from ulpwatch_cli.demo.history import DemoCommit
from ulpwatch_service.db.tables.regressions import Regression


def score(commits: Sequence[DemoCommit], found: Sequence[Regression]) -> list[tuple[bool, str]]:
    """A line for each regression and each miss, and whether that is as it should be."""
    by_sha = {commit.sha: commit for commit in commits}
    fixers = {commit.fixes: commit.sha for commit in commits}
    missed = {commit.sha: commit for commit in commits if commit.plants}
    lines = []
    for regression in found:
        commit = by_sha[regression.first_bad.sha]
        fixed_in = regression.fixed_job.run.commit.sha if regression.fixed_job else None
        right = regression.culprit is not None and regression.kind == commit.plants
        if right:
            missed.pop(commit.sha, None)
        how = "" if commit.posted else ", found by bisection"
        text = (
            f"{'' if regression.culprit else 'up to '}{commit.sha[:8]} {commit.subject}\n"
            f"  {regression.kind}{how}, {f'fixed in {fixed_in[:8]}' if fixed_in else 'open'}: "
            f"{', '.join(regression.checks)}: {regression.reason}"
        )
        lines.append((right and fixed_in == fixers.get(commit.subject), text))
    return lines + [(False, f"{c.sha[:8]} {c.subject}\n  was missed") for c in missed.values()]
