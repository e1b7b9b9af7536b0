"""The front page."""

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.access import Visible
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.projects.registry import list_projects
from ulpwatch_service.regressions.records import count_open, list_regressions
from ulpwatch_service.runs.queries import latest_mainline_run
from ulpwatch_web.rendering import render

router = APIRouter()

_REGRESSIONS = 3


@router.get("/")
def projects_page(request: Request, session: Reading, only: Visible) -> Response:
    rows = [(p, latest_mainline_run(session, p.id)) for p in list_projects(session, only=only)]
    counts = count_open(session)
    return render(
        request,
        "projects.html",
        rows=rows,
        counts=counts,
        regressions={
            project.id: list_regressions(session, project.id, "open", None, _REGRESSIONS)
            for project, _ in rows
            if project.id in counts
        },
        busy=any(run and not run.finished_at for _, run in rows),
    )
