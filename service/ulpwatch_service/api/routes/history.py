"""The routes that give a history's points, as JSON and as CSV."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import to_json
from sqlalchemy.orm import Session

from ulpwatch.codec import clean_text
from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.api.paging import Page
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.errors import NotFound
from ulpwatch_service.history.queries import (
    DEFAULT_COMMITS,
    MAX_COMMITS,
    History,
    list_metrics,
    load_history,
    of_case,
)
from ulpwatch_service.results.metric import Metric, Shown

router = APIRouter(tags=["histories"])

Text = Annotated[str, AfterValidator(clean_text)]

_UNITS: dict[Shown, str] = {
    "error": "ULP",
    "bias": "ULP",
    "time": "seconds",
    "bandwidth": "bytes per second",
    "memory": "bytes",
    "compile": "seconds",
    "input": "times its limit",
}


class HistoryQuery(BaseModel):
    """The query parameters that choose one figure's history."""

    model_config = ConfigDict(extra="forbid")

    check: Text
    case: Text = Field("", description="By default, the worst among the check's cases.")
    figure: Shown = "error"
    part: Text = Field("", description="An output, a direction or an input. By default, the first.")
    commits: int = Field(DEFAULT_COMMITS, ge=1, le=MAX_COMMITS, description="How far back to go.")
    run: int | None = Field(None, description="The run at which it ends, on any branch.")
    since: int | None = Field(
        None, description="The run at which it starts, in place of `commits`."
    )
    pool: Text = Field("", description="By default, all of the project's.")
    mode: Text = Field("", description="By default, all.")

    def load(self, session: Session, project: Project) -> History:
        metrics = list_metrics(session, project, self.check)
        # A check whose cases are all known to fail has no history of its own.
        metrics = of_case(metrics, self.case or min(metric.case for metric in metrics))
        if self.figure == "input" and self.case and self.part:
            metrics = [Metric(self.check, self.case, "input", self.part)]
        for metric in metrics:
            if metric.figure == self.figure and self.part in ("", metric.part):
                span = (self.commits, self.run, self.pool, self.mode, self.since)
                return load_history(session, project, metric, *span)
        asked = f"{self.figure} of {self.part[:200]!r}" if self.part else self.figure
        known = ", ".join(f"{metric.figure} {metric.part}".strip() for metric in metrics[:20])
        raise NotFound(f"{self.case or self.check} has no history of {asked}; it has {known}")


class HistoryPoint(BaseModel):
    """One figure at one commit, on one pool."""

    commit: str
    committed_at: str
    subject: str
    run: int
    pool: str
    values: dict[str, float] = Field(description="By mode.")
    unit: str = Field(description="That of `values`, `plain` and `budget`.")
    plain: float | None = Field(description="The same figure of plain PyTorch.")
    budget: float | None = Field(description="The error above which it fails.")
    changed: bool = Field(description="Whether any mode's bits differ from the commit before.")
    environment_change: str = Field(description="Since the pool's previous point. Mostly empty.")
    failing: list[str] = Field(description="The modes in which it fails.")


@router.get("/projects/{name}/history", response_model=Page[HistoryPoint])
def get_history(
    project: NamedProject, session: Reading, query: Annotated[HistoryQuery, Query()]
) -> Response:
    """One figure of one case along the default branch, oldest first. Nothing is thinned."""
    items = list(_points(query.load(session, project)))
    return Response(to_json({"items": items, "next": None}), media_type="application/json")


@router.get(
    "/projects/{name}/history.csv",
    response_class=Response,
    responses={200: {"content": {"text/csv": {}}}},
)
def get_history_csv(
    project: NamedProject, session: Reading, query: Annotated[HistoryQuery, Query()]
) -> Response:
    """The same with a column for each mode. What could pass for a formula gets a leading `'`."""
    history = query.load(session, project)
    modes = list(dict.fromkeys(line.mode for line in history.lines))
    text = io.StringIO()
    table = csv.writer(text)
    facts = ("commit", "committed_at", "subject", "run", "pool")
    table.writerow([*facts, *map(_inert, modes), "plain", "budget", "changed", "failing", "unit"])
    table.writerows(
        (
            *(p["commit"], p["committed_at"], _inert(p["subject"]), p["run"], p["pool"]),
            *map(p["values"].get, modes),
            *(p["plain"], p["budget"], str(p["changed"]).lower(), _inert(" ".join(p["failing"]))),
            p["unit"],
        )
        for p in _points(history)
    )
    check, case, figure, part = history.metric
    name = "-".join(re.findall(r"\w+", f"{case or check} {figure} {part}", re.ASCII))[:200]
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(text.getvalue(), headers=headers, media_type="text/csv")


def _points(history: History) -> Iterator[dict[str, Any]]:
    """Yields dicts in the shape of `HistoryPoint`. There may be too many to validate each one."""
    for commit in history.plotted:
        values, failing, first, changed = {}, [], None, False
        for line in history.lines:
            if point := line.points.get(commit.job_id):
                values[line.mode] = point.value
                first, changed = first or point, changed or point.changed
            if commit.job_id in line.failures:
                failing.append(line.mode)
        if values or failing:
            yield {
                "commit": commit.sha,
                "committed_at": commit.committed_at.isoformat(),
                "subject": commit.subject,
                "run": commit.run_id,
                "pool": commit.pool,
                "values": values,
                "unit": _UNITS[history.metric.figure],
                "plain": first and first.plain,
                "budget": first and first.budget,
                "changed": changed,
                "environment_change": commit.upgrade,
                "failing": failing,
            }


def _inert(text: str) -> str:
    """Keeps a spreadsheet from running the text as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
