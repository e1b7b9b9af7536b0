"""Lists, a page at a time."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field

from ulpwatch_service.db.columns import MAX_ID

Item = TypeVar("Item")
Row = TypeVar("Row")


class Page(BaseModel, Generic[Item]):
    """One page of a list, with the address of the next."""

    items: list[Item]
    next: str | None = Field(description="The address of the next page, or null on the last.")


class Paging(BaseModel):
    """The query parameters that choose a page of a list."""

    model_config = ConfigDict(extra="forbid")

    limit: int = Field(100, ge=1, le=1000, description="The most items in a page.")
    cursor: int = Field(0, ge=0, le=MAX_ID, description="Opaque; follow `next` instead.")

    @property
    def fetch(self) -> int:
        """How many rows to read: the one beyond the page shows that there is a next."""
        return self.limit + 1

    def page(
        self,
        request: Request,
        rows: Sequence[Row],
        show: Callable[[Row], Item],
        cursor_after: Callable[[Row], int],
    ) -> Page[Item]:
        shown, following = rows[: self.limit], None
        if len(rows) > self.limit:
            following = str(request.url.include_query_params(cursor=cursor_after(shown[-1])))
        return Page(items=[show(row) for row in shown], next=following)
