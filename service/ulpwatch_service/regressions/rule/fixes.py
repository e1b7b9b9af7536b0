"""Whether what got worse is right again, or nothing checks for it any longer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy.orm import Session

from ulpwatch.report import Key, Result
from ulpwatch.verdict.compare import compare_result
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.regressions import RegressionKind
from ulpwatch_service.regressions.rule.comparisons import load_levels
from ulpwatch_service.regressions.rule.line import Line
from ulpwatch_service.regressions.rule.order import Evidence
from ulpwatch_service.regressions.rule.ranges import Worsening, builds_after, comes_after


class Fate(NamedTuple):
    """The job that shows a regression to be fixed, or the one that lacks all of its results."""

    fixed_at: Evidence | None = None
    removed_at: Evidence | None = None


class Fixes:
    """Looks for fixes along one line.

    A result that was mended is either still right at the newest commit, or got worse again from a
    job at which it was right. So no other job needs to be read.
    """

    def __init__(self, session: Session, line: Line, found: Sequence[Worsening]) -> None:
        self._session, self._line, self._newest = session, line, line.newest
        jobs = (link.job for link in line.links.values())
        # If the tip does not build, a bisection may have run commits after the newest results.
        self._beyond = [
            job for job in jobs if job.environment and self._newest and job > self._newest
        ]
        self._goods: dict[Key, list[Evidence]] = defaultdict(list)
        for one in found:
            self._goods[one.key].append(one.good)

    def fate_of(self, found: Sequence[Worsening]) -> Fate:
        """That of one regression's worsenings."""
        if found[0].kind == "build":
            return Fate(builds_after(self._line, found[0]))
        if self._newest is None:
            return Fate()
        checks = {one.member["check"] for one in found if one.member}
        loaded: dict[Evidence, dict[Key, Result]] = {}

        def results(job: Evidence) -> Mapping[Key, Result]:
            if job not in loaded:
                report = load_levels(self._session, self._session.get_one(Job, job.job_id), checks)
                loaded[job] = {result.key: result for result in report.results}
            return loaded[job]

        def is_right(one: Worsening, job: Evidence) -> bool:
            if not comes_after(job, one) or (now := results(job).get(one.key)) is None:
                return False
            good, bad = (results(end).get(one.key) for end in (one.good, one.bad))
            return _is_right_again(one.kind, now, good, bad)

        proofs = []
        for one in found:
            later = (*self._goods[one.key], self._newest, *self._beyond)
            if proof := next((job for job in later if is_right(one, job)), None):
                proofs.append(proof)
            elif not comes_after(self._newest, one) or one.key in results(self._newest):
                return Fate()
        return Fate(max(proofs)) if proofs else Fate(removed_at=self._newest)


def _is_right_again(
    kind: RegressionKind, now: Result, good: Result | None, bad: Result | None
) -> bool:
    if now.status == "known":
        # Marking a failure mends nothing. One that was marked before must be as it was then.
        was_known = good and good.status == "known"
        return bool(was_known and not compare_result(now.measurement, good).newly_wrong)
    if now.status != "pass":
        return False
    if kind != "failure":
        causes = {cause.kind for cause in compare_result(now.measurement, good).causes}
        return not (causes & {"memory"} if kind == "memory" else causes - {"memory", "input"})
    if not (good and bad):
        return True
    broken = [
        n for n, then in good.derived.items() if (then, bad.derived.get(n)) == ("right", "wrong")
    ]
    # Refusing an input mends it, and so does ruling it out with `legal`. Not looking does not.
    return not broken or (bool(now.derived) and "wrong" not in map(now.derived.get, broken))
