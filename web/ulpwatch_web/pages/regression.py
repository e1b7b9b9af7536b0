"""A regression's page, a project's list of them, and the form that triages one."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.api.access import NamedProject, NumberedRegression, known_triager
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.regression_schemas import Triage
from ulpwatch_service.api.schemas import Acceptance
from ulpwatch_service.db.columns import MAX_ID
from ulpwatch_service.db.tables.core import Commit
from ulpwatch_service.db.tables.regressions import Regression, RegressionKind, RegressionState
from ulpwatch_service.errors import NotFound
from ulpwatch_service.history.queries import DEFAULT_COMMITS, MAX_INPUT_COMMITS
from ulpwatch_service.regressions.bisection.trail import trail_of
from ulpwatch_service.regressions.missed import missed_by
from ulpwatch_service.regressions.records import list_regressions
from ulpwatch_service.regressions.suspects import suspects_of
from ulpwatch_service.regressions.triage import triage
from ulpwatch_service.results.metric import Metric
from ulpwatch_service.results.store import find_details, find_results
from ulpwatch_service.runs.pull_requests import pull_links
from ulpwatch_service.runs.queries import mainline_results
from ulpwatch_web.forms import FROM_TRIAGER, FormField, see, validated
from ulpwatch_web.pages.diff import diff_url
from ulpwatch_web.plots.links import OVERVIEW_PLOTS, Plot
from ulpwatch_web.rendering import render
from ulpwatch_web.results.error_maps import errors_of
from ulpwatch_web.results.rows import Row
from ulpwatch_web.results.table import make_row

router = APIRouter()

_PER_PAGE = 20
_SHOWN_MEMBERS = 30
_FIGURES = {
    "failure": ("error", "input"),
    "accuracy": ("error", "bias"),
    "speed": ("time",),
    "memory": ("memory",),
}
_Number = Annotated[int, Query(ge=0, le=MAX_ID)]


@router.get("/projects/{name}/regressions")
def regressions_page(
    request: Request,
    project: NamedProject,
    session: Reading,
    state: RegressionState | None = None,
    kind: RegressionKind | None = None,
    before: _Number = 0,
    ids: Annotated[str, Query(pattern=r"^([0-9]{1,9}(,[0-9]{1,9})*)?$")] = "",
) -> Response:
    """`ids` lists those that share a marker on a plot."""
    if ids:
        query = select(Regression).filter_by(project_id=project.id)
        query = query.where(Regression.id.in_(map(int, ids.split(","))))
        query = query.where(Regression.id < (before or MAX_ID)).order_by(Regression.id.desc())
        found = list(session.scalars(query.limit(_PER_PAGE + 1)))
    else:
        found = list_regressions(session, project.id, state, before, _PER_PAGE + 1, kind)
    return render(
        request,
        "regressions.html",
        project=project,
        regressions=found[:_PER_PAGE],
        state=state,
        kind=kind,
        ids=ids,
        before=before,
        older=found[-2].id if len(found) > _PER_PAGE else None,
    )


@router.get("/regressions/{id}")
def regression_page(
    request: Request,
    regression: NumberedRegression,
    session: Reading,
    context: AppContext,
    member: _Number = 0,
    output: str = "",
) -> Response:
    """`member` and `output` choose whose figures are shown."""
    if member >= max(1, len(regression.members)):
        raise NotFound(f"regression {regression.id} has no result number {member}")
    bad, row = regression.job, None
    if regression.members:
        key = (regression.members[member]["case"], regression.members[member]["mode"])
        old, new = (
            find_results(session, job, [key]).get(key) for job in (regression.good_job, bad)
        )
        row = make_row(bad, old, new) if new else None
    project, metrics = bad.run.project, _metrics_with_the_step(regression, row) if row else []
    start = member - member % _SHOWN_MEMBERS
    return render(
        request,
        "regression.html",
        project=project,
        regression=regression,
        diff=diff_url(regression, context.mirrors.github.url),
        suspects=suspects_of(session, regression).shown(),
        pulls=pull_links(session, context.mirrors.github.url, project, [bad.run]),
        trail=trail_of(session, regression),
        missed_by=missed_by(session, regression),
        member=member,
        members=list(enumerate(regression.members))[start : start + _SHOWN_MEMBERS],
        row=row,
        plots=[Plot(project.name, one, _around(session, regression, one)) for one in metrics],
        errors=row and _errors(session, regression, row, output),
        busy=regression.awaited_job_id is not None,
    )


@router.post("/regressions/{id}", dependencies=FROM_TRIAGER)
def triage_regression(
    request: Request,
    regression: NumberedRegression,
    context: AppContext,
    state: FormField = "",
    by: FormField = "",
    why: FormField = "",
    seen: Annotated[int | None, Form(ge=0)] = None,
) -> Response:
    """With no state, it adds a note. `seen` counts the decisions that the page showed."""
    fields = {"by": by.strip() or known_triager(request).name, "why": why}
    note = validated(Acceptance, **fields)
    decision = validated(Triage, state=state, **fields).state if state else None
    triage(context.database, regression.id, decision, note.by, note.why, seen)
    return see(f"/regressions/{regression.id}")


def _metrics_with_the_step(regression: Regression, row: Row) -> list[Metric]:
    """One result can be slower, larger and less accurate at once, in a regression for each."""
    figures = _FIGURES.get(regression.kind, ())
    blamed = [one.metric for one in row.figures if one.blamed and one.metric]
    if own := [metric for metric in blamed if metric.figure in figures]:
        return own[:OVERVIEW_PLOTS]
    # A bisection's job may have no cause of its own, if it was timed beside another commit.
    alike = [one.metric for one in row.figures if one.metric and one.metric.figure in figures]
    if alike and regression.kind != "failure":
        return alike[:1]
    return [row.plot.metric] if row.plot else []


def _around(
    session: Session, regression: Regression, metric: Metric
) -> dict[str, str | int | None]:
    """A view that holds the regression, and what followed it up to half a plot's length."""
    bad, pool = regression.first_bad, regression.job.pool
    results = mainline_results(bad.project_id, pool)
    length = MAX_INPUT_COMMITS if metric.figure == "input" else DEFAULT_COMMITS
    last = session.scalar(results.where(Commit.depth <= bad.depth + length // 2).limit(1))
    is_old = last and last is not session.scalar(results.limit(1))
    return {"pool": pool, "run": last.run_id if last and is_old else None}


def _errors(
    session: Session, regression: Regression, row: Row, wanted: str
) -> dict[str, object] | None:
    """The histogram and the maps of one output: by default, that of the row's first figure."""
    if regression.kind not in ("accuracy", "failure") or not row.is_about_its_own_input:
        return None
    old, new = (
        find_details(session, j, row.new.key) for j in (regression.good_job, regression.job)
    )
    names = [shown.part for shown in row.figures if shown.figure == "error" and shown.part in new]
    if not names:
        return None
    return errors_of(wanted if wanted in names else names[0], old, new) | {"names": names}
