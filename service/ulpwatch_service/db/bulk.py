"""Inserting the thousands of rows that one report makes."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from sqlalchemy import insert
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Base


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
