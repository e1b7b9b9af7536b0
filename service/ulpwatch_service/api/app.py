"""The application, with the REST API. The dashboard adds its pages to it."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.middleware.gzip import GZipMiddleware

from ulpwatch_service.api.access import READERS
from ulpwatch_service.api.body_limit import BodyLimit
from ulpwatch_service.api.dependencies import Context
from ulpwatch_service.api.problems import REFUSALS, Problem, problem_response
from ulpwatch_service.api.routes import (
    comparison,
    history,
    hooks,
    operations,
    pools,
    projects,
    regressions,
    runs,
    source,
    tokens,
    webhook,
    workers,
)
from ulpwatch_service.api.security_headers import SecurityHeaders
from ulpwatch_service.api.turns import WRITES_MAY_FETCH, Turns
from ulpwatch_service.queue.uploads import Uploads


def create_app(context: Context) -> FastAPI:
    app = FastAPI(
        title="ulpwatch",
        version=version("ulpwatch"),
        summary="Finds the commit that made a PyTorch kernel wrong, less accurate or slower.",
        description="Writes take `Authorization: Bearer TOKEN`. On a server that others can "
        "reach, so do reads, except of a public project.",
        docs_url=None,  # FastAPI's pages load their scripts from a CDN. The dashboard has its own.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        dependencies=WRITES_MAY_FETCH,
    )
    app.state.turns, app.state.uploads = Turns(), Uploads(context.mirrors.folder.path)
    app.state.context, app.state.batcher = context, webhook.DeliveryBatcher(context)
    # Routes are tried in order, and these are called most often.
    for module in (workers, source):  # Only `ulpwatch worker` is meant to call them.
        app.include_router(module.router, include_in_schema=False)
    for module in (projects, runs, comparison, history, regressions, pools, tokens, hooks):
        refusals: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem}}
        app.include_router(
            module.router, prefix="/api/v1", responses=refusals, dependencies=READERS
        )
    app.include_router(operations.router)
    app.include_router(webhook.router)
    for refusal in REFUSALS:
        app.add_exception_handler(refusal, problem_response)
    app.add_middleware(BodyLimit)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.add_middleware(SecurityHeaders)
    return app
