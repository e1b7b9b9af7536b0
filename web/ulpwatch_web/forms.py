"""Who sent a form, and whether its fields are sound."""

from typing import Annotated, Any, TypeVar

from fastapi import Depends, Form, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, ValidationError

from ulpwatch_service.access.tokens import Caller
from ulpwatch_service.api.access import check_csrf, identify_by, known_admin, known_submitter

FormField = Annotated[str, Form()]
Model = TypeVar("Model", bound=BaseModel)


def _sent_here(request: Request, csrf: FormField = "", token: FormField = "") -> None:
    """Someone who is not logged in may put a token in the form itself."""
    check_csrf(identify_by(request, token.strip()), csrf)


def _admin(request: Request, _: Annotated[None, Depends(_sent_here)]) -> Caller:
    return known_admin(request)


def _submitter(request: Request, _: Annotated[None, Depends(_sent_here)]) -> Caller:
    return known_submitter(request)


FROM_ADMIN = [Depends(_admin)]
FROM_SUBMITTER = [Depends(_submitter)]


def validated(model: type[Model], **fields: Any) -> Model:
    """Holds a form to the same rules as the API's body."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        causes = [{**cause, "loc": ("body", *cause["loc"])} for cause in error.errors()]
        raise RequestValidationError(causes) from None


def see(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)
