"""Who sent a form, and whether its fields are sound."""

from typing import Annotated, Any, TypeVar

from fastapi import Depends, Form, Request
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Json, ValidationError
from pydantic_core import ErrorDetails

from ulpwatch_service.access.tokens import Caller
from ulpwatch_service.api.access import (
    check_csrf,
    identify_by,
    known_admin,
    known_submitter,
    known_triager,
)
from ulpwatch_service.errors import Conflict, Refusal

FormField = Annotated[str, Form()]
Model = TypeVar("Model", bound=BaseModel)

#: The fields that a sentence calls otherwise than the API does.
_SUBJECTS = {
    "url": "repository",
    "default_branch": "default branch",
    "github": "name on GitHub",
    "poll_seconds": "seconds between polls",
    "schedule_seconds": "seconds between runs of the tip",
    "public": "choice of who may read it",
    "by": "name under “Who”",
    "why": "reason under “Why”",
}
#: By Pydantic's type of error.
_RULES = {
    "broken_rule": "{rule}",
    "string_too_short": "must not be empty",
    "string_too_long": "must have at most {max_length} characters",
    "too_long": "must be at most {max_length} in number",
    "int_parsing": "must be a whole number",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "literal_error": "must be {expected}",
}


def _sent_here(request: Request, csrf: FormField = "", token: FormField = "") -> None:
    """Someone who is not logged in may put a token in the form itself."""
    check_csrf(identify_by(request, token.strip()), csrf)


def _admin(request: Request, _: Annotated[None, Depends(_sent_here)]) -> Caller:
    return known_admin(request)


def _submitter(request: Request, _: Annotated[None, Depends(_sent_here)]) -> Caller:
    return known_submitter(request)


def _triager(request: Request, _: Annotated[None, Depends(_sent_here)]) -> Caller:
    return known_triager(request)


FROM_ADMIN = [Depends(_admin)]
FROM_SUBMITTER = [Depends(_submitter)]
FROM_TRIAGER = [Depends(_triager)]


def validated(model: type[Model], **fields: Any) -> Model:
    """Holds a form to the same rules as the API's body."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise Refusal(" ".join(dict.fromkeys(map(_sentence, error.errors())))) from None


class _Shown(BaseModel):
    """The values with which a page filled in its form, which the form sends back."""

    shown: Json[dict[str, Any]]


def edits(typed: dict[str, Any], shown: str, stored: dict[str, Any]) -> dict[str, Any]:
    """The fields that were edited on the page. Sending the others would undo newer changes."""
    before = stored | validated(_Shown, shown=shown or "{}").shown
    edited = {name: value for name, value in typed.items() if value != before[name]}
    for name, value in edited.items():
        if stored[name] not in (before[name], value):
            raise Conflict(
                f"Nothing was saved. Someone has changed the {_SUBJECTS.get(name, name)} since "
                "this page was loaded; load it again to see how."
            )
    return edited


def _sentence(cause: ErrorDetails) -> str:
    field = str(cause["loc"][0])
    rule = _RULES.get(cause["type"], "cannot have that value").format(**cause.get("ctx", {}))
    return f"The {_SUBJECTS.get(field, field)} {rule}."


def see(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)
