"""A project's page: what is wrong now, its commits, and its histories."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from ulpwatch_service.api.dependencies import NamedProject, Reading
from ulpwatch_service.columns import MAX_ID
from ulpwatch_service.history import list_checks, timeline
from ulpwatch_service.regressions import UNRESOLVED, list_regressions
from ulpwatch_service.runs import DEFAULT_POOL, list_runs
from ulpwatch_web.plots import DEFAULT_COMMITS, Plotter
from ulpwatch_web.rendering import render

router = APIRouter()

_RUNS_PER_PAGE = 10
_SHOWN_REGRESSIONS = 20


@router.get("/projects/{name}")
def project_page(
    project: NamedProject,
    session: Reading,
    before: Annotated[int, Query(ge=0, le=MAX_ID)] = 0,
) -> Response:
    runs = list_runs(session, project.id, before, _RUNS_PER_PAGE + 1)
    stops = timeline(session, project.id, DEFAULT_POOL, DEFAULT_COMMITS)
    branch_run = None
    if not any(stop.measured for stop in stops):  # So far, only a branch may have results.
        branch_run = next((run for run in runs if run.jobs[0].counts), None)
    if branch_run:
        stops = timeline(session, project.id, DEFAULT_POOL, DEFAULT_COMMITS, branch_run.jobs[0])
    plotter = Plotter(session, project, DEFAULT_POOL, stops, branch_run.id if branch_run else None)
    return render(
        "project.html",
        project=project,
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
        checks=list_checks(session, project.id, DEFAULT_POOL),
        busy=any(not run.finished_at for run in runs),
    )
