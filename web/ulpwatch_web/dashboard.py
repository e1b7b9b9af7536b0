"""Adding the pages to the service's application."""

from fastapi import FastAPI, Request, Response

from ulpwatch_service.api.access import READERS
from ulpwatch_service.api.problems import REFUSALS, explain, problem_response
from ulpwatch_web import assets
from ulpwatch_web.pages import (
    api_docs,
    badge,
    compare,
    coverage,
    diff,
    history,
    hooks,
    login,
    project,
    projects,
    queue,
    regression,
    run,
    runs,
    settings,
)
from ulpwatch_web.rendering import render


def add_dashboard(app: FastAPI) -> None:
    of_a_project = (project, regression, diff, runs, run, compare, history, coverage, badge)
    for module in (projects, queue, *of_a_project):
        app.include_router(module.router, include_in_schema=False, dependencies=READERS)
    for module in (login, settings, hooks, api_docs, assets):
        app.include_router(module.router, include_in_schema=False)
    for refusal in REFUSALS:
        app.add_exception_handler(refusal, _problem)


def _problem(request: Request, error: Exception) -> Response:
    """A page for a browser, and the API's JSON for everyone else."""
    if request.url.path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return problem_response(request, error)
    problem = explain(request, error)
    if problem.status_code == 401:
        return login.ask_for_login(request)
    return render(request, "problem.html", status_code=problem.status_code, problem=problem)
