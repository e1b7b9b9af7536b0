"""Routes for regressions."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ulpwatch_service.api.access import TRIAGERS, NamedProject, NumberedRegression
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.paging import Page, Paging
from ulpwatch_service.api.regression_schemas import Regression, Triage
from ulpwatch_service.db.tables.regressions import RegressionState
from ulpwatch_service.regressions import records
from ulpwatch_service.regressions.triage import triage

router = APIRouter(tags=["regressions"])


class RegressionQuery(Paging):
    """The query parameters that choose a page of regressions."""

    state: RegressionState | None = None


@router.get("/projects/{name}/regressions")
def list_regressions(
    request: Request,
    project: NamedProject,
    session: Reading,
    query: Annotated[RegressionQuery, Query()],
) -> Page[Regression]:
    """What got worse on the default branch, newest first."""
    rows = records.list_regressions(session, project.id, query.state, query.cursor, query.fetch)
    return query.page(request, rows, Regression.of, lambda row: row.id)


@router.get("/regressions/{id}")
def get_regression(regression: NumberedRegression) -> Regression:
    return Regression.of(regression)


@router.patch("/regressions/{id}", dependencies=TRIAGERS)
def triage_regression(
    regression: NumberedRegression, body: Triage, context: AppContext, session: Reading
) -> Regression:
    """Acknowledges, accepts or reopens it."""
    triage(context.database, id := regression.id, body.state, body.by, body.why)
    session.close()  # It has read the regression as it was.
    return Regression.of(records.find_regression(session, id))
