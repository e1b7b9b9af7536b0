"""A badge for a README."""

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.regressions.standing import Standing, State, standing_of
from ulpwatch_web.rendering import render

router = APIRouter()

_GREEN, _AMBER, _RED, _GREY = "#14692e", "#855400", "#b42318", "#586273"
_LOOKS: dict[State, tuple[str, str]] = {
    "failing": ("failing", _RED),
    "error": ("error", _GREY),
    "untried": ("no results", _GREY),
    "findings": ("passing, with findings", _AMBER),
    "passing": ("passing", _GREEN),
}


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
    return _LOOKS[standing.state]
