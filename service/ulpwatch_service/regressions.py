"""Opening regressions when the default branch gets worse, and closing them when it recovers."""

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from ulpwatch.compare import compare
from ulpwatch.report import Report
from ulpwatch_service.results import load_report
from ulpwatch_service.tables import Commit, Job, Regression, RegressionKind, RegressionState, Run

Member = dict[str, str]


def list_regressions(
    session: Session, project_id: int, state: RegressionState | None, before: int | None, limit: int
) -> list[Regression]:
    """Newest first."""
    query = select(Regression).where(Regression.project_id == project_id)
    if state:
        query = query.where(Regression.state == state)
    if before:
        query = query.where(Regression.id < before)
    return list(session.scalars(query.order_by(Regression.id.desc()).limit(limit)))


def count_open(session: Session) -> dict[int, int]:
    """How many regressions are open, by project."""
    query = select(Regression.project_id, func.count()).where(Regression.state == "open")
    return dict(session.execute(query.group_by(Regression.project_id)).all())


def track_regressions(session: Session, job: Job, report: Report) -> None:
    """Takes account of a job that has just been judged."""
    if not job.run.commit.mainline:
        return
    if job.baseline:
        for kind, members in _worsenings(report).items():
            _open(session, job, kind, members)
    if newest := _newest_complete(session, job):
        for regression in session.scalars(_of_pool(job).where(Regression.state == "open")).all():
            if _is_later(newest, regression) and _is_fixed(session, regression, newest):
                regression.state, regression.fixed_job = "fixed", newest


def _worsenings(report: Report) -> dict[RegressionKind, list[Member]]:
    found: dict[RegressionKind, list[Member]] = {"build": []} if report.errors else {}
    for r in report.results:
        if r.newly_wrong:
            member = {"check": r.check, "case": r.case, "mode": r.mode, "reason": r.reason}
            found.setdefault("accuracy" if r.status == "pass" else "failure", []).append(member)
    return found


def _open(session: Session, job: Job, kind: RegressionKind, members: list[Member]) -> None:
    """Records a worsening once, at the earliest commit that shows it, in any order of arrival."""
    assert job.baseline
    bad, good = job.run.commit, job.baseline.run.commit
    regression = None
    query = _of_pool(job).where(Regression.kind == kind, Commit.mainline, Commit.depth > good.depth)
    for other in session.scalars(query).all():
        if other.last_good.depth >= bad.depth:
            continue
        if other.first_bad.depth > bad.depth:
            if rest := _without(other.members, members):
                other.members = rest
            elif regression is None:
                regression = other
            else:
                session.delete(other)
        elif other.fixed_job is None or other.fixed_job.run.commit.depth > bad.depth:
            if not (members := _without(members, other.members)):
                return
            if other.first_bad is bad:
                regression, members = other, other.members + members
    regression = regression or Regression(project_id=bad.project_id, kind=kind)
    culprit = bad if bad.parent == good.sha else None
    regression.job, regression.members, regression.culprit = job, members, culprit
    session.add(regression)


def _is_later(job: Job, regression: Regression) -> bool:
    bad = regression.first_bad
    if not bad.mainline:  # A force push removed it.
        return job.id > regression.job_id
    return (job.run.commit.depth, job.id) > (bad.depth, regression.job_id)


def _is_fixed(session: Session, regression: Regression, job: Job) -> bool:
    """Whether the members that the suite still has are all as good as they were."""
    if regression.kind == "build":
        return True
    report = load_report(session, job, regression.checks)
    if regression.kind == "accuracy":
        assert regression.job.baseline
        report = compare(report, load_report(session, regression.job.baseline, regression.checks))
    keys = _keys(regression.members)
    present = [r for r in report.results if r.key in keys and r.change != "removed"]
    return bool(present) and all(r.status == "pass" and not r.newly_wrong for r in present)


def _newest_complete(session: Session, job: Job) -> Job | None:
    return session.scalar(
        select(Job)
        .join(Job.run)
        .join(Run.commit)
        .where(Commit.project_id == job.run.project_id, Commit.mainline.is_(True))
        .where(Job.pool == job.pool, Job.complete, Job.status == "finished")
        .order_by(Commit.depth.desc(), Job.id.desc())
        .limit(1)
    )


def _of_pool(job: Job) -> Select[Regression]:
    query = select(Regression).join(Regression.job).join(Job.run).join(Run.commit)
    return query.where(Regression.project_id == job.run.project_id, Job.pool == job.pool)


def _keys(members: list[Member]) -> set[tuple[str, str]]:
    return {(member["case"], member["mode"]) for member in members}


def _without(members: list[Member], others: list[Member]) -> list[Member]:
    keys = _keys(others)
    return [member for member in members if (member["case"], member["mode"]) not in keys]
