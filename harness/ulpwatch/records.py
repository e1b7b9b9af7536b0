"""Quick copies of frozen dataclasses. Judging a large report makes tens of thousands."""

from __future__ import annotations

from typing import Any, TypeVar

Record = TypeVar("Record")


def assemble(kind: type[Record], values: dict[str, Any]) -> Record:
    """A record that takes over `values`, which must hold each of its fields.

    A frozen dataclass's own `__init__` makes a call for each field, and is many times slower.
    """
    record = object.__new__(kind)
    object.__setattr__(record, "__dict__", values)
    return record


def altered(record: Record, **changes: object) -> Record:
    """As `dataclasses.replace`, for a record with no `__post_init__`."""
    values = vars(record) | changes
    if len(values) > len(vars(record)):
        raise TypeError(f"{type(record).__name__} lacks one of {', '.join(changes)}")
    return assemble(type(record), values)
