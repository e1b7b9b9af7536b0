"""Filling the templates of the server's pages."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from urllib.parse import quote, urlencode, urlsplit

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment
from sqlalchemy.exc import OperationalError

from ulpwatch.output import audit
from ulpwatch.verdict.outcome import OUTCOMES
from ulpwatch_service.access.tokens import Caller
from ulpwatch_service.api.access import identify
from ulpwatch_service.api.dependencies import context_of
from ulpwatch_service.outcomes import CAVEATS
from ulpwatch_service.regressions.records import decisions_of, upgrade_of
from ulpwatch_service.regressions.sentences import HARM
from ulpwatch_service.runs.links import history_url, job_url, reproduce_command
from ulpwatch_service.settings import LOOPBACK_HOSTS
from ulpwatch_web import formats
from ulpwatch_web.assets import asset_url
from ulpwatch_web.results.table import PAGE_SIZE
from ulpwatch_web.templating import make_environment


@dataclass(frozen=True)
class _Address:
    """The page's own address, from which its links and forms keep every other filter."""

    request: Request

    @property
    def path(self) -> str:
        return self.request.url.path

    @property
    def login(self) -> str:
        back = self.changed() if self.request.method == "GET" and self.path != "/login" else "/"
        return f"/login?{urlencode({'next': back})}"

    @property
    def _site(self) -> str:
        """A server with no public address goes by the visitor's address for it."""
        site = context_of(self.request).public_url
        if urlsplit(site).hostname in LOOPBACK_HOSTS:
            return str(self.request.base_url).rstrip("/")
        return site

    def reproduce(self, page: str) -> str:
        return reproduce_command(self._site, page)

    def start_worker(self, token: str, pool: str) -> str:
        words = ["ulpwatch", "worker", "--url", self._site, "--pool", pool]
        return shlex.join([f"ULPWATCH_TOKEN={token}", *words])

    def kept(self, *dropped: str) -> dict[str, str]:
        """Its parameters but these. A new filter starts at the first page."""
        dropped += ("log_after", "offset", "before")
        return {k: v for k, v in self.request.query_params.items() if v and k not in dropped}

    def changed(self, **changes: object) -> str:
        query = {k: v for k, v in (self.kept() | changes).items() if v not in (None, "")}
        return f"{quote(self.path)}?{urlencode(query)}".rstrip("?")


def render(
    request: Request, template: str, status_code: int = 200, **values: object
) -> HTMLResponse:
    page = (
        _environment()
        .get_template(template)
        .render(values, visitor=_visitor(request), address=_Address(request))
    )
    return HTMLResponse(page, status_code, headers={"Cache-Control": "private, no-cache"})


def _visitor(request: Request) -> Caller | None:
    try:
        return identify(request)
    except OperationalError:  # The page may be the one that says so.
        return None


@cache
def _environment() -> Environment:
    environment = make_environment()
    environment.globals.update(
        asset=asset_url, history_url=history_url, job_url=job_url, OUTCOMES=OUTCOMES, HARM=HARM
    )
    environment.globals.update(FIGURE_FORMATS=formats.FIGURE_FORMATS, PAGE_SIZE=PAGE_SIZE)
    environment.globals.update(CAVEATS=CAVEATS, audit_summary=audit.summary)
    environment.filters.update(pairs=_pairs)
    environment.filters.update(heading=formats.heading, decisions=decisions_of, upgrade=upgrade_of)
    return environment


def _pairs(values: Iterable[object], text: str = "{}") -> list[tuple[object, str]]:
    """The options of a choice."""
    return [(value, text.format(value)) for value in values]
