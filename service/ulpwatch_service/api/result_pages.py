"""A page of results. They are large and were validated when stored, so they are not again."""

from collections.abc import Sequence

from fastapi import Request, Response
from pydantic_core import to_json

from ulpwatch.report import Result
from ulpwatch.verdict.outcome import Outcome, outcome_of
from ulpwatch_service.api.paging import Paging


class ResultQuery(Paging):
    """The query parameters that choose a page of results."""

    outcome: Outcome | None = None

    def respond(
        self, request: Request, rows: Sequence[tuple[Result, str]], **fields: object
    ) -> Response:
        """`rows` are results with their pools, from the cursor on. `fields` join the page's own."""
        page = self.page(request, rows, lambda row: _item(*row), lambda _: self.cursor + self.limit)
        body = to_json({"items": page.items, "next": page.next, **fields})
        return Response(body, media_type="application/json")


def _item(result: Result, pool: str) -> dict[str, object]:
    more = {"case": result.case, "command": result.command, "outcome": outcome_of(result)}
    return more | {"pool": pool} | vars(result)
