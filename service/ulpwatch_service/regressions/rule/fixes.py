"""Whether what got worse is right again, or nothing checks for it any longer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple, get_args

from sqlalchemy.orm import Session

from ulpwatch.report import CauseKind, Key, Measurement, Result
from ulpwatch.verdict.crossing import that_ran
from ulpwatch.verdict.mending import before_and_after, is_mended
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.regressions.rule.comparisons import load_levels
from ulpwatch_service.regressions.rule.line import Line
from ulpwatch_service.regressions.rule.order import Evidence
from ulpwatch_service.regressions.rule.ranges import Worsening, builds_after, comes_after
from ulpwatch_service.runs.rematches import answer_against

_OF_VALUES = frozenset(get_args(CauseKind)) - {"speed", "memory"}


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
        if (newest := self._newest) is None:
            return Fate()
        jobs = _Jobs(self._session, {one.member["check"] for one in found if one.member})
        proofs, is_gone = [], True
        for one in found:
            later = (*self._goods[one.key], newest, *self._beyond)
            later_on = (job for job in later if comes_after(job, one))
            if proof := next((job for job in later_on if jobs.mended_at(job, one)), None):
                proofs.append(proof)
            elif not comes_after(newest, one) or jobs.has(newest, one.key):
                return Fate()
            elif jobs.mended_at(newest, one) is False:  # Its check is gone, but the fault is not.
                is_gone = False
        if not proofs:
            return Fate(removed_at=newest)
        return Fate(max(proofs)) if is_gone else Fate()


class _Jobs:
    """The results and the rematches of some jobs, each read once, for some checks only."""

    def __init__(self, session: Session, checks: set[str]) -> None:
        self._session, self._checks = session, checks
        self._results = cache(self._load_results)
        self._crossed = cache(self._load_crossed)

    def has(self, job: Evidence, key: Key) -> bool:
        return key in self._results(job) and self._results(job)[key].change != "removed"

    def mended_at(self, job: Evidence, one: Worsening) -> bool | None:
        good, bad = (self._results(end).get(one.key) for end in (one.good, one.bad))
        own = self._results(job)[one.key].measurement if self.has(job, one.key) else None
        if bad is None:
            return None
        crossed = self._crossed(job)
        return is_mended(
            before_and_after(bad, good),
            {"memory"} if one.kind == "memory" else _OF_VALUES,
            own,
            [x.their_checks[one.key] for x in crossed if one.key in x.their_checks],
            [
                x.our_checks[one.key]
                for x in crossed
                if x.depth == one.bad.depth and one.key in x.our_checks
            ],
        )

    def _load_results(self, job: Evidence) -> Mapping[Key, Result]:
        report = load_levels(self._session, self._session.get_one(Job, job.job_id), self._checks)
        return {result.key: result for result in report.results}

    def _load_crossed(self, evidence: Evidence) -> list["_Crossed"]:
        job, found = self._session.get_one(Job, evidence.job_id), []
        for measured in filter(None, (job, job.reused)):
            for rival in filter(None, (rematch.rival for rematch in measured.rematches)):
                answer = answer_against(measured, rival)
                ours, theirs = that_ran(answer.our_checks), that_ran(answer.their_checks)
                found.append(_Crossed(rival.run.commit.depth, ours, theirs))
        return found


class _Crossed(NamedTuple):
    """The checks that a job crossed with the commit at one depth."""

    depth: int
    our_checks: dict[Key, Measurement]
    their_checks: dict[Key, Measurement]
