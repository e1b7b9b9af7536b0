"""The routes that give a history's points, as JSON and as CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import to_json
from sqlalchemy.orm import Session

from ulpwatch.codec import clean_text
from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.api.paging import Page
from ulpwatch_service.errors import NotFound
from ulpwatch_service.history import (
    DEFAULT_COMMITS,
    MAX_COMMITS,
    History,
    Shown,
    list_topics,
    load_history,
    of_case,
)
from ulpwatch_service.tables import Project

router = APIRouter(tags=["histories"])

Text = Annotated[str, AfterValidator(clean_text)]
_NO_POINT = (None, None, None, False)


class HistoryQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    check: Text
    case: Text = Field("", description="By default, the worst among the check's cases.")
    figure: Shown = "error"
    part: Text = Field("", description="An output or a direction. By default, the first.")
    commits: int = Field(DEFAULT_COMMITS, ge=1, le=MAX_COMMITS, description="How far back to go.")
    run: int | None = Field(None, description="The run at which it ends, on any branch.")
    pool: Text = Field("", description="By default, all of the project's.")
    mode: Text = Field("", description="By default, all.")

    def load(self, session: Session, project: Project) -> History:
        topics = of_case(list_topics(session, project, self.check), self.case)
        for topic in topics:
            if topic.figure == self.figure and self.part in ("", topic.part):
                span = (self.commits, self.run, self.pool, self.mode)
                return load_history(session, project, topic, *span)
        asked = f"{self.figure} of {self.part[:200]!r}" if self.part else self.figure
        known = ", ".join(f"{topic.figure} {topic.part}".strip() for topic in topics[:20])
        raise NotFound(f"{self.case or self.check} has no history of {asked}; it has {known}")


class HistoryPoint(BaseModel):
    commit: str
    committed_at: str
    subject: str
    run: int
    pool: str
    mode: str
    value: float | None = Field(description="ULP, seconds, bytes, or bytes per second.")
    plain: float | None = Field(description="The same figure of plain PyTorch.")
    budget: float | None = Field(description="The error above which it fails.")
    changed: bool = Field(description="Whether the bits differ from the baseline's.")
    failing: bool


@router.get("/projects/{name}/history", response_model=Page[HistoryPoint])
def get_history(
    project: NamedProject, session: Reading, query: Annotated[HistoryQuery, Query()]
) -> Response:
    """One figure of one case along the default branch, oldest first. Nothing is thinned."""
    names = tuple(HistoryPoint.model_fields)
    items = [dict(zip(names, row, strict=True)) for row in _rows(query.load(session, project))]
    return Response(to_json({"items": items, "next": None}), media_type="application/json")


@router.get(
    "/projects/{name}/history.csv",
    response_class=Response,
    responses={200: {"content": {"text/csv": {}}}},
)
def get_history_csv(
    project: NamedProject, session: Reading, query: Annotated[HistoryQuery, Query()]
) -> Response:
    """The same as CSV. Text that a spreadsheet would take for a formula gets a leading `'`."""
    history, text = query.load(session, project), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(HistoryPoint.model_fields)
    writer.writerows(_rows(history, _inert))
    check, case, figure, part = history.topic
    name = "-".join(re.findall(r"\w+", f"{case or check} {figure} {part}", re.ASCII))[:200]
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(text.getvalue(), headers=headers, media_type="text/csv")


def _rows(history: History, quote: Callable[[str], str] = str) -> Iterator[tuple[Any, ...]]:
    lines = [(line, quote(line.pool), quote(line.mode)) for line in history.lines]
    for stop in history.stops:
        job = stop.job_id
        commit = (stop.sha, stop.committed_at.isoformat(), quote(stop.subject), stop.run_id)
        for line, pool, mode in lines:
            if (failing := job in line.failures) or job in line.points:
                yield *commit, pool, mode, *line.points.get(job, _NO_POINT), failing


def _inert(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
