"""How a project's default branch stands, for the badge and the front page."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.report import FAILING
from ulpwatch_service.db.tables.core import Commit, Job, Project, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.db.tables.results import StoredResult
from ulpwatch_service.regressions.members import keys_of
from ulpwatch_service.regressions.records import UNRESOLVED, of_pool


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


def _count_failing(session: Session, job: Job) -> int:
    if not job.counts.keys() & {"newly_wrong", "already_failing", "flaky"}:
        return 0
    query = select(StoredResult.case_name, StoredResult.mode).filter_by(job_id=job.id)
    failing = set(map(tuple, session.execute(query.where(StoredResult.status.in_(FAILING)))))
    accepted = of_pool(job.run.project_id, job.pool).where(Regression.state == "accepted")
    failures = session.scalars(accepted.where(Regression.kind == "failure"))
    return len(failing - keys_of(member for one in failures for member in one.members))
