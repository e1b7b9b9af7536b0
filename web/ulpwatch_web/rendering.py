"""Filling templates. Everything that goes into one is escaped."""

from functools import cache

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from sqlalchemy.exc import OperationalError

from ulpwatch.costs import describe_pace
from ulpwatch_service.access.tokens import Caller
from ulpwatch_service.api.access import identify
from ulpwatch_service.links import history_url
from ulpwatch_service.results import OUTCOMES
from ulpwatch_web import formats
from ulpwatch_web.assets import asset_url


def render(
    request: Request, template: str, status_code: int = 200, **values: object
) -> HTMLResponse:
    page = _environment().get_template(template).render(values, visitor=_visitor(request))
    return HTMLResponse(page, status_code, headers={"Cache-Control": "private, no-cache"})


def _visitor(request: Request) -> Caller | None:
    try:
        return identify(request)
    except OperationalError:  # The page may be the one that says so.
        return None


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ulpwatch_web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(asset=asset_url, history_url=history_url, OUTCOMES=OUTCOMES)
    environment.filters.update(number=formats.number, duration=formats.duration, size=formats.size)
    environment.filters.update(breakable=_breakable, pace=describe_pace)
    return environment


def _breakable(text: str) -> Markup:
    """Lets a case's long name wrap between its parameters."""
    return Markup(",<wbr>").join(text.split(","))
