"""The front page."""

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.access import Visible
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.projects import list_projects
from ulpwatch_service.regressions import count_open
from ulpwatch_service.runs import latest_mainline_run
from ulpwatch_web.rendering import render

router = APIRouter()


@router.get("/")
def projects_page(request: Request, session: Reading, only: Visible) -> Response:
    rows = [(p, latest_mainline_run(session, p.id)) for p in list_projects(session, only=only)]
    return render(
        request,
        "projects.html",
        rows=rows,
        open_regressions=count_open(session),
        busy=any(run and not run.finished_at for _, run in rows),
        base_url=request.base_url,
    )
