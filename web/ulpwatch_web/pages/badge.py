"""A badge for a README."""

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.regressions.standing import Standing, standing_of
from ulpwatch_web.rendering import render

router = APIRouter()

_GREEN, _RED, _GREY = "#14692e", "#b42318", "#586273"


@router.get("/projects/{name}/badge.svg")
def badge(request: Request, project: NamedProject, session: Reading) -> Response:
    """The project's badge. A regression shows even if the newest commit passed."""
    text, colour = _say(standing_of(session, project))
    response = render(request, "badge.svg", text=text, colour=colour, width=14 + 7 * len(text))
    response.headers["Content-Type"] = "image/svg+xml"
    return response


def _say(standing: Standing) -> tuple[str, str]:
    if count := standing.unresolved:
        return f"{count} regression{'s' * (count > 1)}", _RED
    if standing.failing or any(j.verdict == "fail" and not j.complete for j in standing.newest):
        return "failing", _RED
    if any(job.verdict == "error" for job in standing.newest):
        return "error", _GREY
    return ("no results", _GREY) if standing.untried else ("passing", _GREEN)
