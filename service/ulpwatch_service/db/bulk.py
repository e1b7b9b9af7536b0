"""Inserting the thousands of rows that one report makes."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import insert
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Base

T = TypeVar("T")

#: One transaction writes about so many rows, as every other writer on SQLite waits for it.
ROWS_AT_ONCE = 4000
#: Seconds between two such transactions. A writer that waits for SQLite's lock tries it every
#: 100 ms, and would never find it free without this.
PAUSE = 0.11


def batches(rows: Iterable[T]) -> Iterator[list[T]]:
    """Lists that are each for a transaction of their own, with time for other writers between."""
    left, next_at = iter(rows), 0.0
    while batch := list(islice(left, ROWS_AT_ONCE)):
        time.sleep(max(0, next_at - time.monotonic()))
        yield batch
        next_at = time.monotonic() + PAUSE


def insert_many(session: Session, model: type[Base], rows: Sequence[Mapping[str, Any]]) -> None:
    """Every row must give the same columns, those with a default included."""
    if not rows:
        return
    connection = session.connection()
    dialect, table = connection.dialect, model.metadata.tables[model.__tablename__]
    if dialect.driver != "psycopg":
        connection.execute(insert(table), rows)
        return
    # COPY is several times as fast, but goes round SQLAlchemy's conversions and its errors.
    converters = {n: table.c[n].type.dialect_impl(dialect).bind_processor(dialect) for n in rows[0]}
    quote = dialect.identifier_preparer.quote
    statement = f"COPY {quote(table.name)} ({', '.join(map(quote, converters))}) FROM STDIN"
    driver_error = dialect.loaded_dbapi.Error
    try:
        with closing(connection.connection.cursor()) as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row([f(row[n]) if f else row[n] for n, f in converters.items()])
    except driver_error as error:
        raise DBAPIError.instance(statement, None, error, driver_error, dialect=dialect) from error
