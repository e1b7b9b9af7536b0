"""A project's page: what is wrong now, its commits, and its histories."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ulpwatch.codec import clean_text
from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.columns import MAX_ID
from ulpwatch_service.history import list_checks, timeline
from ulpwatch_service.pools import unserved_pools
from ulpwatch_service.regressions import UNRESOLVED, list_regressions
from ulpwatch_service.runs import list_runs
from ulpwatch_web.plots import DEFAULT_COMMITS, Plotter
from ulpwatch_web.rendering import render

router = APIRouter()

_RUNS_PER_PAGE = 10
_SHOWN_REGRESSIONS = 20


@router.get("/projects/{name}")
def project_page(
    request: Request,
    project: NamedProject,
    session: Reading,
    before: Annotated[int, Query(ge=0, le=MAX_ID)] = 0,
    pool: str = "",
) -> Response:
    pool = clean_text(pool) or project.pools[0]
    runs = list_runs(session, project.id, before, _RUNS_PER_PAGE + 1)
    stops = timeline(session, project.id, pool, DEFAULT_COMMITS)
    branch_job = None
    if not any(stop.measured for stop in stops):  # So far, only a branch may have results.
        branch_job = next(
            (j for run in runs for j in run.jobs if j.counts and j.pool == pool), None
        )
    if branch_job:
        stops = timeline(session, project.id, pool, DEFAULT_COMMITS, branch_job)
    plotter = Plotter(session, project, pool, stops, branch_job.run_id if branch_job else None)
    return render(
        request,
        "project.html",
        project=project,
        pool=pool,
        unserved=unserved_pools(session, project.pools),
        regressions={
            state: list_regressions(session, project.id, state, None, _SHOWN_REGRESSIONS + 1)
            for state in UNRESOLVED
        },
        shown_regressions=_SHOWN_REGRESSIONS,
        runs=runs[:_RUNS_PER_PAGE],
        before=before,
        older=runs[-2].id if len(runs) > _RUNS_PER_PAGE else None,
        plots=plotter.overview(),
        plotted_run=plotter.run_id,
        checks=list_checks(session, project.id, pool),
        busy=any(not run.finished_at for run in runs),
    )
