"""Whether one job has a result right again, read from as few stored results as can tell."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.report import CauseKind, Key, Measurement, Result
from ulpwatch.verdict.crossing import that_ran
from ulpwatch.verdict.mending import before_and_after, inputs_to_try, is_mended
from ulpwatch.verdict.outcome import outcome_of
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.regressions import MainlineComparison
from ulpwatch_service.regressions.members import place_of
from ulpwatch_service.regressions.rule.line import Line
from ulpwatch_service.regressions.rule.order import Evidence
from ulpwatch_service.regressions.rule.ranges import Worsening
from ulpwatch_service.results.store import Place, find_at
from ulpwatch_service.runs.rematches import answer_against

_OF_VALUES = frozenset(get_args(CauseKind)) - {"speed", "memory"}


class _Crossed(NamedTuple):
    """The checks that a job crossed with the commit at one depth."""

    depth: int
    our_checks: dict[Key, Measurement]
    their_checks: dict[Key, Measurement]


class Reader:
    """The results and the rematches of one line's jobs, each read once."""

    def __init__(self, session: Session, line: Line) -> None:
        self._session, self._line = session, line
        self._results: dict[Place, Result | None] = {}
        self._levels = cache(self._load_levels)
        self._crossed = cache(self._load_crossed)
        self._rechecked = cache(self._load_rechecked)

    def fetch(self, wanted: Iterable[tuple[Evidence, Worsening]]) -> None:
        """Reads these results together, which is far quicker than one by one."""
        places = {_place(job, one) for job, one in wanted} - self._results.keys()
        self._results |= dict.fromkeys(places) | find_at(self._session, places)

    def has(self, job: Evidence, one: Worsening) -> bool:
        """Whether the job's own commit has the result's check."""
        return (result := self._result(job, one)) is not None and result.change != "removed"

    def mended_at(self, job: Evidence, one: Worsening) -> bool | None:
        """None if no check can tell."""
        good, bad, own = (self._result(at, one) for at in (one.good, one.bad, job))
        if bad is None:
            return None
        crossed, sides = self._crossed(job.job_id), before_and_after(bad, good)
        now = own.measurement if own and self.has(job, one) else None
        if now and not now.derived.keys() >= set(inputs_to_try(sides)):
            now = self._rechecked(job.job_id).get(one.key, now)
        return is_mended(
            sides,
            {"memory"} if one.kind == "memory" else _OF_VALUES,
            now,
            [x.their_checks[one.key] for x in crossed if one.key in x.their_checks],
            [
                x.our_checks[one.key]
                for x in crossed
                if x.depth == one.bad.depth and one.key in x.our_checks
            ],
        )

    def _result(self, job: Evidence, one: Worsening) -> Result | None:
        """With the levels that the default branch's history gives it."""
        if (place := _place(job, one)) not in self._results:
            self.fetch([(job, one)])
        if (stored := self._results[place]) is None or outcome_of(stored) == "removed":
            return None
        return self._levels(job.job_id).get(one.key, stored)

    def _load_levels(self, job_id: int) -> dict[Key, Result]:
        if not self._line.compared[job_id].levels_digest:
            return {}
        query = select(MainlineComparison.levels).filter_by(job_id=job_id)
        return {result.key: result for result in self._session.scalar(query) or ()}

    def _load_rechecked(self, job_id: int) -> dict[Key, Measurement]:
        job = self._session.get_one(Job, job_id)
        answers = (answer_against(measured, None) for measured in (job.reused, job) if measured)
        return {one.key: one for answer in answers for one in answer.ours}

    def _load_crossed(self, job_id: int) -> list[_Crossed]:
        job, found = self._session.get_one(Job, job_id), []
        for measured in filter(None, (job, job.reused)):
            for rival in filter(None, (rematch.rival for rematch in measured.rematches)):
                answer = answer_against(measured, rival)
                ours, theirs = that_ran(answer.our_checks), that_ran(answer.their_checks)
                found.append(_Crossed(rival.run.commit.depth, ours, theirs))
        return found


def _place(job: Evidence, one: Worsening) -> Place:
    assert one.member, "a broken build has no results"
    return place_of(job.job_id, one.member)
