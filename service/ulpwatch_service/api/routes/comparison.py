"""The route that compares two commits."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.paging import Page
from ulpwatch_service.api.result_pages import ResultQuery
from ulpwatch_service.api.schemas import Name, Result
from ulpwatch_service.results.any_two_commits import compare_commits

router = APIRouter(tags=["runs"])


class ComparisonQuery(ResultQuery):
    """The two commits to compare, and the page of results to return."""

    base: Name = Field(
        description="A full or short SHA, a branch, a tag, `HEAD`, or `run:` and a run's id."
    )
    head: Name = Field(description="The commit that is judged against `base`.")
    pool: Name | None = Field(None, description="By default, the project's first.")


class Comparison(Page[Result]):
    """A page of one commit's results as judged against another's, with the verdict on them all."""

    base: str = Field(description="The full SHA.")
    head: str = Field(description="The full SHA.")
    verdict: Literal["pass", "fail"] = Field(description="Had `base` been the baseline.")
    reason: str
    environment_change: str = Field(description="Empty when both ran in the same environment.")
    regressions: list[int] = Field(description="Those that began after `base`, and `head` has.")
    untimed: int = Field(description="How many benchmarks' times could not be judged.")
    partial: bool = Field(description="Whether one side has only the results of a bisection.")


@router.get("/projects/{name}/comparison", response_model=Comparison)
def compare(
    request: Request,
    project: NamedProject,
    session: Reading,
    context: AppContext,
    query: Annotated[ComparisonQuery, Query()],
) -> Response:
    """Judges one commit's stored results against another's, worst first. It runs nothing."""
    mirror, pool = context.mirrors.mirror(project), query.pool or project.pools[0]
    found = compare_commits(session, project, mirror, query.base, query.head, pool)
    summaries = [summary for summary in found.summaries if query.outcome in (None, summary.outcome)]
    results, _ = found.pairs(session, summaries[query.cursor :][: query.fetch])
    return query.respond(
        request,
        [(result, found.head.pool) for result in results],
        base=found.base.run.commit.sha,
        head=found.head.run.commit.sha,
        verdict="pass" if found.judgement.passed else "fail",
        reason=found.judgement.reason,
        environment_change=found.environment_change,
        regressions=[regression.id for regression in found.regressions],
        untimed=len(found.untimed),
        partial=found.is_partial,
    )
