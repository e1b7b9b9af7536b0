"""Reports to and from strict JSON.

A report comes from a process that ran someone else's code, so reading checks every field's type.
Fields that this release does not know are ignored, which lets a later one add to the format.
"""

from __future__ import annotations

import dataclasses
import json
import math
import types
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from ulpwatch.earlier_releases import upgraded
from ulpwatch.report import SCHEMA, Report, Result

T = TypeVar("T")
Decoder = Callable[[Any, str], Any]


class ReportError(ValueError):
    """The text is not a report that this release can read."""


def to_data(value: Any) -> Any:
    """The JSON form of a report, or of any part of one."""
    if value is None or isinstance(value, float | int | str):
        return value
    if dataclasses.is_dataclass(value):
        return to_data(_fields(value))
    if isinstance(value, dict):
        return {key: to_data(item) for key, item in value.items()}
    return [to_data(item) for item in value]


def from_data(kind: type[T], data: Any) -> T:
    """Builds a report, or any part of one, from its JSON form."""
    value: T = _decoder(kind)(data, kind.__name__.lower())  # type: ignore[arg-type]
    return value


def dumps(report: Report) -> str:
    return json.dumps(report, default=_fields, allow_nan=False) + "\n"


def parse(text: str | bytes) -> Any:
    try:
        # The hook lets other threads run. Without it, a large report would stall a whole server.
        return json.loads(text, object_hook=lambda fields: fields)
    except (ValueError, RecursionError) as error:
        raise ReportError(f"it is not JSON: {error}") from None


def loads(text: str | bytes) -> Report:
    data = parse(text)
    if not isinstance(data, dict) or "schema" not in data or "results" not in data:
        raise ReportError("it is not a report: it lacks 'schema' or 'results'")
    if data["schema"] != SCHEMA:
        raise ReportError(f"it has schema {data['schema']!r}, and this release reads {SCHEMA}")
    report = from_data(Report, data)
    seen = set()
    for result in report.results:
        if result.key in seen:
            raise ReportError(f"it has two results for {result.case} in {result.mode}")
        seen.add(result.key)
    return dataclasses.replace(report, results=tuple(map(upgraded, report.results)))


def clean_text(text: str) -> str:
    """Replaces what UTF-8 or PostgreSQL cannot hold: lone surrogates and NUL."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def _fields(record: Any) -> dict[str, Any]:
    fields: dict[str, Any] = vars(record)
    return fields | {"command": record.command} if isinstance(record, Result) else fields


def _wrong(data: Any, path: str, wanted: str) -> ReportError:
    return ReportError(f"{path} should be {wanted}, not {repr(data)[:60]}")


@cache
def _decoder(kind: Any) -> Decoder:
    origin, arguments = get_origin(kind), get_args(kind)
    if dataclasses.is_dataclass(kind):
        return _record(kind)
    if origin in (Union, types.UnionType):
        return _union([_decoder(argument) for argument in arguments])

    def decode(data: Any, path: str) -> Any:
        if origin is Literal:
            if data not in arguments:
                raise _wrong(data, path, f"one of {', '.join(arguments)}")
            return data
        if origin is tuple:
            if not isinstance(data, list):
                raise _wrong(data, path, "a list")
            return tuple(_decoder(arguments[0])(x, f"{path}[{i}]") for i, x in enumerate(data))
        if origin is dict:
            if not isinstance(data, dict):
                raise _wrong(data, path, "an object")
            item = _decoder(arguments[1])
            return {clean_text(key): item(x, f"{path}.{key}") for key, x in data.items()}
        return _scalar(kind, data, path)

    return decode


def _scalar(kind: type, data: Any, path: str) -> Any:
    if kind is float and type(data) is int and abs(data) < 2**63:
        return float(data)
    if type(data) is not kind:
        raise _wrong(data, path, f"of type {kind.__name__}")
    if isinstance(data, float) and not math.isfinite(data):
        raise _wrong(data, path, "finite")
    if isinstance(data, int) and abs(data) >= 2**63:
        raise _wrong(data, path, "within 64 bits")
    return clean_text(data) if isinstance(data, str) else data


def _union(options: list[Decoder]) -> Decoder:
    def decode(data: Any, path: str) -> Any:
        errors = []
        for option in options:
            try:
                return option(data, path)
            except ReportError as error:
                errors.append(error)
        raise errors[0]

    return decode


def _record(kind: Any) -> Decoder:
    decoders = {name: _decoder(hint) for name, hint in get_type_hints(kind).items()}
    required = [
        f.name
        for f in dataclasses.fields(kind)
        if f.default is dataclasses.MISSING and f.default_factory is dataclasses.MISSING
    ]

    def decode(data: Any, path: str) -> Any:
        if not isinstance(data, dict):
            raise _wrong(data, path, "an object")
        for name in required:
            if name not in data:
                raise ReportError(f"{path} lacks '{name}'")
        return kind(**{k: d(data[k], f"{path}.{k}") for k, d in decoders.items() if k in data})

    return decode
