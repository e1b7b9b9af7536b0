"""Reading the address of a regression or of a result, as a page or the API gives it."""

import re
from dataclasses import dataclass

import httpx

from ulpwatch.codec import clean_text
from ulpwatch_service.errors import Refusal

_NUMBERED = re.compile(
    r"(?:/api/v1)?/(?P<what>regression|run)s/(?P<id>[0-9]{1,18})(?:/(?:results|log|diff))?/*"
)
_HISTORY = re.compile(r"/projects/[^/]+/history/*")
_NUMBER = re.compile(r"[0-9]{1,18}")


@dataclass(frozen=True)
class Address:
    """A regression or a run on some server.

    Attributes:
        query: What narrows it: a regression's `member`, or the filters of a run's page.
    """

    server: str
    is_regression: bool
    id: int
    query: dict[str, str]


def parse_address(text: str) -> Address:
    try:
        url = httpx.URL(clean_text(text).strip().removeprefix("<").removesuffix(">"))
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme in ("http", "https") and url.host:
        server, query = f"{url.scheme}://{url.netloc.decode()}", dict(url.params)
        if not _NUMBER.fullmatch(query.get("member", "0")):
            raise Refusal(f"the address has member={query['member']!r}, which is not a number")
        if found := _NUMBERED.fullmatch(url.path):
            return Address(server, found["what"] == "regression", int(found["id"]), query)
        if _HISTORY.fullmatch(url.path) and _NUMBER.fullmatch(query.get("run", "")):
            return Address(server, False, int(query["run"]), query)  # A result's plot.
    raise Refusal(
        f"{text!r} is not the address of a regression, a run or a result, "
        "such as https://ulpwatch.example.com/regressions/7"
    )
