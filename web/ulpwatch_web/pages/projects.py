"""The front page."""

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.access import Visible
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.projects.registry import list_projects
from ulpwatch_service.regressions.records import UNRESOLVED, list_regressions
from ulpwatch_service.regressions.standing import standing_of
from ulpwatch_service.runs.queries import latest_mainline_run
from ulpwatch_web.rendering import render

router = APIRouter()

_REGRESSIONS = 3


@router.get("/")
def projects_page(request: Request, session: Reading, only: Visible) -> Response:
    projects = list_projects(session, only=only)
    rows = [(p, latest_mainline_run(session, p.id), standing_of(session, p)) for p in projects]
    regressions = {
        project.id: [
            regression
            for state in UNRESOLVED
            for regression in list_regressions(session, project.id, state, None, _REGRESSIONS)
        ][:_REGRESSIONS]
        for project, _, standing in rows
        if standing.unresolved
    }
    busy = any(run and not run.finished_at for _, run, _ in rows)
    return render(request, "projects.html", rows=rows, regressions=regressions, busy=busy)
