"""Column types that behave alike on SQLite and PostgreSQL."""

import json
import zlib
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    DateTime,
    Dialect,
    Integer,
    LargeBinary,
    TypeDecorator,
    type_coerce,
)
from sqlalchemy.orm import QueryableAttribute

#: The largest id that a row can have, and so the largest that a query may be given.
MAX_ID = 2**31 - 1
#: A statement takes only so many parameters.
MAX_NAMED = 10_000

#: SQLite numbers rows by itself only in a column declared INTEGER, which there has 64 bits.
BigId = BigInteger().with_variant(Integer(), "sqlite")


def now() -> datetime:
    return datetime.now(UTC)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite drops offsets, so none is stored."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and datetime.combine(value, value.time(), UTC)  # `replace` is far slower.


class Packed(TypeDecorator[Any]):
    """Compressed JSON, for documents that are only ever read whole."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        if value is None:
            return None
        return zlib.compress(json.dumps(value, allow_nan=False, separators=(",", ":")).encode())

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(zlib.decompress(value))


class AlreadyPacked(bytes):
    """A value of a `PackedAs` column, which `pack` made before its transaction began."""


class PackedAs(TypeDecorator[Any]):
    """Compressed JSON that is read into one given type, with no dict made on the way."""

    impl = LargeBinary
    cache_ok = True

    def __init__(self, kind: Any, left_out: Any = None) -> None:
        super().__init__()
        self.kind, self._left_out = kind, left_out
        self._adapter: TypeAdapter[Any] = TypeAdapter(kind)

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        if value is None:
            return None
        return bytes(value if isinstance(value, AlreadyPacked) else self.pack(value))

    def pack(self, value: Any) -> AlreadyPacked:
        text = self._adapter.dump_json(value, exclude=self._left_out)
        return AlreadyPacked(zlib.compress(text, level=1))

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Any:
        return None if value is None else self.unpack(value)

    def unpack(self, value: bytes) -> Any:
        return self._adapter.validate_json(zlib.decompress(value))


def pack(column: QueryableAttribute[Any], value: Any) -> Any:
    """Packs a value ahead of time, so that no lock is held meanwhile."""
    assert isinstance(column.type, PackedAs)
    return column.type.pack(value)


def as_stored(column: QueryableAttribute[Any]) -> ColumnElement[bytes]:
    """Selects a packed column without unpacking it."""
    return type_coerce(column, LargeBinary)


def json_in(packed: bytes) -> bytes:
    return zlib.decompress(packed)


def unpack(column: QueryableAttribute[Any], value: bytes) -> Any:
    """For a query that reads more rows than it needs, and so reads the column as bytes."""
    assert isinstance(column.type, PackedAs)
    return column.type.unpack(value)
