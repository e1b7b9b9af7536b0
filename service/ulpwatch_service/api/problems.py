"""Refusals as responses: always `{"detail": "a sentence that names the cause"}`."""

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
from ulpwatch_service.errors import Conflict, NotFound, Refusal

REFUSALS = (Refusal, RequestValidationError, HTTPException, OperationalError)


class Problem(BaseModel):
    """The body of every refusal."""

    detail: str


def explain(request: Request, error: Exception) -> HTTPException:
    """The status and the sentence for one of `REFUSALS`."""
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, OperationalError):
        return HTTPException(503, "the database does not answer", {"Retry-After": "5"})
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
