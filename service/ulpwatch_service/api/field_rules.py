"""Rules for the fields of a request, each refused in words that say what is allowed."""

import posixpath
from typing import Any

from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import PydanticCustomError


def pattern_means(rule: str) -> WrapValidator:
    """Gives this rule, and not the regular expression, when a field's pattern does not match."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            if error.errors()[0]["type"] == "string_pattern_mismatch":
                raise _broken(rule) from None
            raise

    return WrapValidator(validate)


def inside_repository(typed: str) -> str:
    """A folder as a POSIX path from the repository's root, which itself is empty."""
    path = posixpath.normpath(typed.replace("\\", "/").lstrip("/"))
    if not path.isprintable() or {"..", ".git"} & set(path.lower().split("/")):
        raise _broken("must be a folder inside the repository, such as packages/kernels")
    return "" if path == "." else path


def _broken(rule: str) -> PydanticCustomError:
    return PydanticCustomError("broken_rule", "{rule}", {"rule": rule})
