"""How a project's default branch stands, for the badge, the front page and the overview."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.report import FAILING
from ulpwatch_service.db.tables.core import Commit, Job, Project, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.db.tables.results import StoredResult
from ulpwatch_service.history.commit_grid import OpenFault, mark_faults
from ulpwatch_service.outcomes import Mark, Tally
from ulpwatch_service.regressions.members import keys_of
from ulpwatch_service.regressions.records import UNRESOLVED, of_pool
from ulpwatch_service.results.cells import Cell, checks_marked, count_marks, gather

State = Literal["regressed", "failing", "error", "untried", "findings", "passing"]


@dataclass(frozen=True)
class Standing:
    """What is wrong on the default branch. No run's verdict counts, as that tells only what is new.

    Attributes:
        failing: The newest results that fail, apart from those that were accepted.
        newest: The newest judged job of each pool that has one.
        untried: The pools that have none.
    """

    open: int
    acknowledged: int
    failing: int
    newest: list[Job]
    untried: list[str]

    @property
    def unresolved(self) -> int:
        return self.open + self.acknowledged

    @property
    def marks(self) -> Counter[Mark]:
        """Those of the newest results."""
        return count_marks(self._tallies)

    @property
    def checks_with_findings(self) -> list[str]:
        return checks_marked(self._tallies, "finding")

    @property
    def state(self) -> State:
        """The worst that can be said of it."""
        if self.unresolved:
            return "regressed"
        if self.failing or any(map(_shows_nothing_right, self.newest)):
            return "failing"
        if any(job.verdict == "error" for job in self.newest):
            return "error"
        if self.untried:
            return "untried"
        return "findings" if self.checks_with_findings else "passing"

    @property
    def _tallies(self) -> list[Tally]:
        return [tally for job in self.newest for tally in job.tallies]


def standing_of(session: Session, project: Project) -> Standing:
    query = select(Regression.state).filter_by(project_id=project.id)
    states = list(session.scalars(query.where(Regression.state.in_(UNRESOLVED))))
    newest = {pool: newest_judged(session, project.id, pool) for pool in project.pools}
    jobs = [job for job in newest.values() if job]
    failing = sum(_count_failing(session, job) for job in jobs)
    untried = [pool for pool, job in newest.items() if job is None]
    return Standing(states.count("open"), states.count("acknowledged"), failing, jobs, untried)


def newest_judged(session: Session, project_id: int, pool: str) -> Job | None:
    """The job of the default branch's newest commit to have a verdict, with results or without."""
    query = select(Job).join(Job.run).join(Run.commit).where(Job.verdict.is_not(None))
    query = query.where(Commit.project_id == project_id, Commit.mainline.is_(True))
    query = query.where(Job.pool == pool).order_by(Commit.depth.desc(), Job.id.desc())
    return session.scalar(query.limit(1))


def open_faults(session: Session, project_id: int, pool: str) -> list[OpenFault]:
    query = of_pool(project_id, pool).where(Regression.state.in_(UNRESOLVED), Commit.mainline)
    rows = session.execute(query.with_only_columns(Regression.id, Commit.depth, Regression.members))
    return [
        OpenFault(id, depth, member["check"], member["case"], member["mode"])
        for id, depth, members in rows
        for member in members
    ]


def coverage_of(session: Session, job: Job) -> dict[tuple[str, str], Cell]:
    """The cells, by check and mode, of the default branch's newest job that has results."""
    present = (tally for tally in job.tallies if tally.mark != "removed")
    cells = gather(present, lambda tally: (tally.check, tally.mode))
    faults = open_faults(session, job.run.project_id, job.pool)
    mark_faults(cells, faults, lambda fault: (fault.check, fault.mode))
    return cells


def _shows_nothing_right(job: Job) -> bool:
    """Whether it failed for more than its newly wrong results, which may have been accepted."""
    return job.verdict == "fail" and not (job.complete and "newly_wrong" in job.counts)


def _count_failing(session: Session, job: Job) -> int:
    if not job.counts.keys() & {"newly_wrong", "already_failing", "flaky"}:
        return 0
    query = select(StoredResult.case_name, StoredResult.mode).filter_by(job_id=job.id)
    failing = set(map(tuple, session.execute(query.where(StoredResult.status.in_(FAILING)))))
    accepted = of_pool(job.run.project_id, job.pool).where(Regression.state == "accepted")
    failures = session.scalars(accepted.where(Regression.kind == "failure"))
    return len(failing - keys_of(member for one in failures for member in one.members))
