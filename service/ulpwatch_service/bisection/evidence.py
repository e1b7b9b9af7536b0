"""What the jobs inside a regression's range say about it."""

from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.report import Report
from ulpwatch_service.bisection.search import Division, divide, divide_slowdown
from ulpwatch_service.rematches import answer_against, has_met
from ulpwatch_service.results import load_report
from ulpwatch_service.tables import Commit, Job, Regression, Run
from ulpwatch_service.worsenings import keys_of

# How the harness says that every suite loaded, and none has a case that was asked for.
_NO_SUCH_CASE = ("no case matches ", "none of these cases runs in ")


def lacks_the_cases(errors: list[str]) -> bool:
    return len(errors) == 1 and errors[0].startswith(_NO_SUCH_CASE)


def jobs_inside(session: Session, regression: Regression) -> list[Job]:
    """Those that were to run all of its members, newest first."""
    query = select(Job).join(Job.run).join(Run.commit).where(Job.pool == regression.job.pool)
    query = query.where(Commit.project_id == regression.project_id, Commit.mainline.is_(True))
    query = query.where(Commit.depth > regression.last_good.depth)
    query = query.where(Commit.depth < regression.first_bad.depth)
    keys = keys_of(regression.members)
    jobs = [
        job
        for job in session.scalars(query.order_by(Job.id.desc()))
        if job.selection is None or (keys and keys <= job.selected)
    ]
    if regression.kind != "speed":
        return jobs
    # Times say something only beside both ends. A commit that does not build never will.
    ends = regression.good_job, regression.job
    return [
        job
        for job in jobs
        if (not job.environment and job.errors) or all(has_met(job, end) for end in ends)
    ]


def weigh(session: Session, regression: Regression, job: Job) -> Division | None:
    """How a job divides the regression, or None if it says nothing of it."""
    if job.run.status != "finished" or job.verdict == "error":
        return None
    if regression.kind == "build":
        if job.errors:
            return Division({"build": []}, {}, [])
        return Division({}, {"build": []}, []) if job.complete else None
    ends = regression.good_job, regression.job
    if regression.kind == "speed":
        speeds = (answer_against(job, end).speeds for end in ends)
        division = divide_slowdown(regression.members, *speeds)
        return division if division.before or division.after else None
    if job.selection is not None and lacks_the_cases(job.errors):
        middle = Report()
    elif job.environment_id in {end.environment_id for end in ends} - {None}:
        middle = replace(load_report(session, job, regression.checks), errors=tuple(job.errors))
    else:
        return None  # Nothing ran, or an upgrade would be taken for the commit's doing.
    good, bad = (load_report(session, end, regression.checks) for end in ends)
    division = divide(regression.kind, regression.members, good, middle, bad)
    return division if division.before or division.after else None
