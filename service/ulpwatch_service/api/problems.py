"""Refusals as responses: always `{"detail": "a sentence that names the cause"}`."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from ulpwatch.codec import clean_text
from ulpwatch_service.api.access import known_caller
from ulpwatch_service.api.dependencies import context_of
from ulpwatch_service.data_folder import is_disk_full
from ulpwatch_service.errors import Conflict, NotFound, Refusal
from ulpwatch_service.git.command import GitError, Stopped
from ulpwatch_service.git.mirror import Unreachable

logger = logging.getLogger(__name__)

REFUSALS = (Refusal, RequestValidationError, HTTPException, OperationalError, OSError, Stopped)
DISK_FULL = "the disk of the server's data folder is full"


class Problem(BaseModel):
    """The body of every refusal."""

    detail: str


def explain(request: Request, error: Exception) -> HTTPException:
    """The status and the sentence for one of `REFUSALS`."""
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, GitError | Unreachable) and _is_full(request):
        return HTTPException(503, DISK_FULL)
    if isinstance(error, OperationalError | OSError | Stopped):
        return HTTPException(503, _why_unavailable(request, error), {"Retry-After": "5"})
    if isinstance(error, RequestValidationError):
        # The body is parsed before the token is checked, but a stranger is still due a 401.
        try:
            if request.method != "GET" and request.url.path.startswith("/api/"):
                known_caller(request)
        except HTTPException as refusal:
            return refusal
        causes = "; ".join(_describe(cause) for cause in error.errors()[:10])
        return HTTPException(422, clean_text(causes))
    status = 404 if isinstance(error, NotFound) else 409 if isinstance(error, Conflict) else 422
    return HTTPException(status, clean_text(str(error)))


def problem_response(request: Request, error: Exception) -> JSONResponse:
    problem = explain(request, error)
    return JSONResponse({"detail": problem.detail}, problem.status_code, problem.headers)


def _why_unavailable(request: Request, error: OperationalError | OSError | Stopped) -> str:
    if isinstance(error, Stopped):
        return "the server is shutting down"
    if _is_full(request):
        return DISK_FULL
    if isinstance(error, OSError):
        logger.error("%s %s failed", request.method, request.url.path, exc_info=error)
        return f"the server's machine failed: {error.strerror or type(error).__name__}"
    code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "sqlite_errorname", None)
    is_full = code in ("53100", "SQLITE_FULL")
    return "the database's disk is full" if is_full else "the database does not answer"


def _is_full(request: Request) -> bool:
    return is_disk_full(context_of(request).mirrors.folder.path)


def _describe(cause: Mapping[str, Any]) -> str:
    # The input is never echoed: it may be a NaN, a secret or very long.
    place, *path = cause["loc"]
    name = ".".join(str(part) for part in path)[:100]
    noun = "field" if place == "body" else "parameter"
    if cause["type"] == "json_invalid":
        return f"the body is not valid JSON: {cause['ctx']['error']}"
    if not path:
        return "the body must be a JSON object, sent with 'Content-Type: application/json'"
    if cause["type"] == "extra_forbidden":
        return f"unknown {noun} {name!r}"
    if cause["type"] == "missing":
        return f"missing {noun} {name!r}"
    return f"{name}: {cause['msg']}"
