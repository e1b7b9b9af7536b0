"""Any two commits, side by side."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from ulpwatch_service.api.access import NamedProject
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.problems import explain
from ulpwatch_service.api.routes.history import Text
from ulpwatch_service.errors import Refusal
from ulpwatch_service.results.any_two_commits import compare_commits
from ulpwatch_service.runs.queries import recently_judged
from ulpwatch_web.rendering import render
from ulpwatch_web.results.table import Filtering, make_table

router = APIRouter()

_SUGGESTED = 20


@router.get("/projects/{name}/compare")
def compare_page(
    request: Request,
    project: NamedProject,
    session: Reading,
    context: AppContext,
    wanted: Filtering,
    base: Text = "",
    head: Text = "",
    pool: Text = "",
) -> Response:
    """A name that cannot be compared gets the form back, with the cause."""
    base, head, pool = base.strip()[:255], head.strip()[:255], pool or project.pools[0]
    commits = recently_judged(session, project.id, _SUGGESTED)
    form: dict[str, Any] = {
        "project": project,
        "base": base,
        "head": head,
        "pool": pool,
        "commits": commits,
    }
    if not (base and head):
        return render(request, "compare.html", found=None, problem="", **form)
    try:
        found = compare_commits(session, project, context.mirrors.mirror(project), base, head, pool)
    except Refusal as refusal:
        problem = explain(request, refusal)
        return render(
            request, "compare.html", problem.status_code, found=None, problem=problem.detail, **form
        )

    table = make_table(found.head, found.summaries, wanted, partial(found.pairs, session))
    return render(request, "compare.html", found=found, problem="", table=table, **form)
