"""A project's page: what is wrong now, what each commit changed, and the leading histories."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.report import Finding, Result
from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.routes.history import Text
from ulpwatch_service.db.columns import MAX_ID
from ulpwatch_service.db.tables.core import Commit, Job, Project, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.history.commit_grid import grid_jobs, grid_rows
from ulpwatch_service.history.queries import leading_metrics
from ulpwatch_service.regressions.records import UNRESOLVED, blamed_on, list_regressions
from ulpwatch_service.regressions.standing import open_faults
from ulpwatch_service.results.caveats import count_marks_of, findings_of
from ulpwatch_service.results.cells import checks_marked, worst_checks_first
from ulpwatch_service.runs.pools import unserved_pools
from ulpwatch_service.runs.pull_requests import pull_links, waiting_forks
from ulpwatch_service.runs.queries import list_runs, mainline_results
from ulpwatch_web.plots.links import OVERVIEW_PLOTS, Plot
from ulpwatch_web.rendering import render

router = APIRouter()

_COMMITS = 20
_CHECKS = 24
_BRANCH_RUNS = 5
_REGRESSIONS = 8
_ACCEPTED = 3
_FORKS = 3
_FINDINGS = 4


@router.get("/projects/{name}")
def project_page(
    request: Request,
    project: NamedProject,
    session: Reading,
    context: AppContext,
    below: Annotated[int | None, Query(ge=0, le=MAX_ID)] = None,
    pool: Text = "",
    q: str = "",
) -> Response:
    pool = pool or project.pools[0]
    jobs = grid_jobs(session, project.id, pool, below, _COMMITS + 1)
    rows = grid_rows(session, jobs, open_faults(session, project.id, pool))[:_COMMITS]
    checks = worst_checks_first((row.cells for row in rows), q.strip())
    branch_runs = list_runs(session, project.id, None, _BRANCH_RUNS, Commit.mainline.is_(False))
    runs = [*(job.run for job in jobs), *branch_runs]
    blamed = blamed_on(session, pool, [job.run.commit_id for job in jobs])
    blamed_ids = [id for ids in blamed.values() for id in ids]
    accepted = (
        select(Regression.id).filter_by(state="accepted").where(Regression.id.in_(blamed_ids))
    )
    newest = {
        name: session.scalar(mainline_results(project.id, name).limit(1))
        for name in (*project.pools, pool)
    }
    tips = [job for job in newest.values() if job]
    return render(
        request,
        "project.html",
        project=project,
        pool=pool,
        q=q,
        unserved=unserved_pools(session, project.pools, project.id),
        regressions={
            state: list_regressions(session, project.id, state, None, _REGRESSIONS + 1)
            for state in UNRESOLVED
        },
        shown_regressions=_REGRESSIONS,
        accepted=list_regressions(session, project.id, "accepted", None, _ACCEPTED),
        tips=tips,
        findings={job.id: _open_findings(session, job) for job in tips},
        shown_findings=_FINDINGS,
        marks=count_marks_of(session, [*tips, *(job for run in branch_runs for job in run.jobs)]),
        forks=waiting_forks(session, project.id, _FORKS + 1),
        shown_forks=_FORKS,
        pulls=pull_links(session, context.mirrors.github.url, project, branch_runs),
        rows=rows,
        blamed=blamed,
        accepted_ids=set(session.scalars(accepted)),
        checks=checks[:_CHECKS],
        hidden_checks=len(checks[_CHECKS:]),
        below=below,
        older=rows[-1].job.run.commit.depth if len(jobs) > _COMMITS else None,
        branch_runs=branch_runs,
        plots=_plots(session, project, pool, newest[pool], branch_runs),
        edition=max((str(run.finished_at or "") for run in runs), default=""),
        busy=any(not run.finished_at for run in runs),
    )


def _open_findings(session: Session, job: Job) -> list[tuple[Result, Finding, int]]:
    if not checks_marked(job.tallies, "finding"):
        return []
    instances = findings_of(session, job)
    return [one for one in instances if not one[1].is_minor]


def _plots(
    session: Session, project: Project, pool: str, job: Job | None, branch_runs: list[Run]
) -> list[Plot]:
    view: dict[str, str | int | None] = {"pool": pool}
    if job is None:  # So far, only a branch may have results.
        jobs = (job for run in branch_runs for job in run.jobs if job.counts and job.pool == pool)
        if (job := next(jobs, None)) is None:
            return []
        view["run"] = job.run_id
    metrics = leading_metrics(session, job.id, project.id, OVERVIEW_PLOTS)
    return [Plot(project.name, metric, view) for metric in metrics]
