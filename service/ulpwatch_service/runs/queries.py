"""Finding runs and their jobs."""

from sqlalchemy import ColumnElement, Select, or_, select
from sqlalchemy.orm import Session, contains_eager, joinedload, selectinload

from ulpwatch_service.db.columns import MAX_ID
from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.errors import NotFound
from ulpwatch_service.runs.pull_requests import of_pull, pull_number_in

_WORST_FIRST = ("fail", "error", None, "pass")


def job_on(run: Run, pool: str) -> Job:
    if job := next((job for job in run.jobs if job.pool == pool), None):
        return job
    raise NotFound(f"run {run.id} has no job on the pool {pool[:100]!r}")


def worst_job(run: Run) -> Job:
    return min(
        run.jobs,
        key=lambda job: (job.is_cancelled, _WORST_FIRST.index(job.verdict), not job.early_failures),
    )


def find_run(session: Session, run_id: int) -> Run:
    if 0 < run_id <= MAX_ID and (run := session.get(Run, run_id)):
        return run
    raise NotFound(f"unknown run {run_id}")


def list_runs(
    session: Session, project_id: int, before: int | None, limit: int, *where: ColumnElement[bool]
) -> list[Run]:
    """Newest first. `where` may speak of a run and of its commit."""
    others = [
        selectinload(other).joinedload(Job.run).joinedload(Run.commit)
        for other in (Job.baseline, Job.reused, Job.earlier)
    ]
    jobs = selectinload(Run.jobs).options(
        *others, joinedload(Job.environment), selectinload(Job.shards)
    )
    query = select(Run).join(Run.commit).where(Run.project_id == project_id, *where)
    query = query.options(contains_eager(Run.commit), jobs)
    if before:
        query = query.where(Run.id < before)
    return list(session.scalars(query.order_by(Run.id.desc()).limit(limit)))


def recently_judged(session: Session, project_id: int, runs: int) -> list[Commit]:
    """The commits of the last so many runs that passed or failed, newest first."""
    query = select(Commit).join(Run, Run.commit_id == Commit.id)
    query = query.where(Run.project_id == project_id, Run.verdict.in_(("pass", "fail")))
    return list(session.scalars(query.order_by(Run.id.desc()).limit(runs)).unique())


def mentioning(project_id: int, text: str) -> ColumnElement[bool]:
    """For `list_runs`: a pull request, the start of a SHA, or a part of a subject, an author or a
    ref.
    """
    places = (Commit.subject, Commit.author, Run.ref)
    sha = Commit.sha.startswith(text.lower(), autoescape=True)
    words = or_(sha, *(place.icontains(text, autoescape=True) for place in places))
    if (number := pull_number_in(text)) is None:
        return words
    pull = or_(of_pull(project_id, number), Run.ref == f"refs/pull/{number}/head")
    return or_(pull, words) if text.isdecimal() else pull


def latest_run_of(session: Session, project_id: int, sha: str) -> Run | None:
    """The newest run that was posted for a commit."""
    return session.scalar(
        select(Run)
        .join(Run.commit)
        .where(Commit.project_id == project_id, Commit.sha == sha, Run.purpose == "commit")
        .order_by(Run.id.desc())
        .limit(1)
    )


def mainline_results(project_id: int, pool: str) -> Select[Job]:
    """The default branch's jobs that have results, from its newest commit back."""
    query = select(Job).join(Job.run).join(Run.commit)
    query = query.where(Commit.project_id == project_id, Commit.mainline.is_(True))
    query = query.where(Job.pool == pool, Job.complete, Job.status == "finished")
    return query.order_by(Commit.depth.desc(), Job.id.desc())


def latest_mainline_run(session: Session, project_id: int) -> Run | None:
    """The run that says how the default branch stands: that of its newest commit to have one."""
    return session.scalar(
        select(Run)
        .join(Run.commit)
        .where(Commit.project_id == project_id, Commit.mainline.is_(True), Run.purpose == "commit")
        .order_by(Commit.depth.desc(), Run.id.desc())
        .limit(1)
    )
