"""A page of results. They are large and were validated when stored, so they are not again."""

from collections.abc import Sequence

from fastapi import Request, Response
from pydantic import TypeAdapter
from pydantic_core import to_json

from ulpwatch.report import Result
from ulpwatch_service.api.paging import Paging
from ulpwatch_service.outcomes import Outcome, outcome_of

_RESULT = TypeAdapter(Result)


class ResultQuery(Paging):
    """The query parameters that choose a page of results."""

    outcome: Outcome | None = None

    def respond(
        self, request: Request, rows: Sequence[tuple[Result, str]], **fields: object
    ) -> Response:
        """`rows` are results with their pools, from the cursor on. `fields` join the page's own."""
        page = self.page(request, rows, lambda row: _item(*row), lambda _: self.cursor + self.limit)
        rest = to_json({"next": page.next, **fields})
        body = b'{"items":[%b],%b' % (b",".join(page.items), rest[1:])
        return Response(body, media_type="application/json")


def _item(result: Result, pool: str) -> bytes:
    """Two JSON objects, joined. Pydantic writes a known type twice as fast as it does a dict."""
    more = {"case": result.case, "command": result.command, "outcome": outcome_of(result)}
    return b"%b,%b" % (to_json(more | {"pool": pool})[:-1], _RESULT.dump_json(result)[1:])
