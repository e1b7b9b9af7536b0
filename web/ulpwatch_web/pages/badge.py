"""A badge for a README."""

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.github.commit_status import commit_status_of
from ulpwatch_service.regressions.records import count_open
from ulpwatch_service.runs.queries import latest_mainline_run
from ulpwatch_web.rendering import render

router = APIRouter()

_GREEN, _RED, _GREY = "#14692e", "#b42318", "#586273"
_WORDS = {"success": ("passing", _GREEN), "failure": ("failing", _RED), "error": ("error", _GREY)}


@router.get("/projects/{name}/badge.svg")
def badge(request: Request, project: NamedProject, session: Reading) -> Response:
    """The project's badge. An open regression shows even if the newest commit passed."""
    run = latest_mainline_run(session, project.id, judged=True)
    state = commit_status_of(session, project.id, run.commit.sha, run).state if run else ""
    text, colour = _WORDS.get(state, ("no results", _GREY))
    if count := count_open(session).get(project.id):
        text, colour = f"{count} regression{'s' * (count > 1)}", _RED
    response = render(request, "badge.svg", text=text, colour=colour, width=14 + 7 * len(text))
    response.headers["Content-Type"] = "image/svg+xml"
    return response
