import pytest
from sqlalchemy import func, select, text
from sqlalchemy.exc import IntegrityError, OperationalError

from support.reports import measured, report
from ulpwatch_service.db.bulk import insert_many
from ulpwatch_service.db.tables.results import SeriesPoint


def stored_points(session):
    return [dict(row) for row in session.execute(select(SeriesPoint.__table__)).mappings()]


def test_text_and_numbers_are_stored_exactly(site):
    odd, rms = "a\tb\n\\.\n\\N 'é\"", 0.1 + 0.2
    run = site.judge(report(measured(params={"name": odd}, rms=rms)))
    [result] = site.results(run["id"])
    assert (result["case"], result["outputs"][0]["rms"]) == (f"norm[name={odd}]", rms)
    with site.database.read() as session:
        assert {(row["value"], row["plain"]) for row in stored_points(session)} == {(rms, None)}


def test_a_refused_row_raises_as_any_statement_would(site):
    site.judge(report())
    with pytest.raises(IntegrityError), site.database.write() as session:
        insert_many(session, SeriesPoint, stored_points(session))


def test_a_lost_connection_raises_what_makes_a_worker_wait(site):
    if site.database.writer.dialect.name != "postgresql":
        pytest.skip("SQLite has no connection to lose")
    site.judge(report())
    with pytest.raises(OperationalError), site.database.write() as session:
        rows, pid = stored_points(session), session.scalar(select(func.pg_backend_pid()))
        with site.database.read() as other:
            other.execute(text("SELECT pg_terminate_backend(:pid, 10000)"), {"pid": pid})
        insert_many(session, SeriesPoint, rows)
    assert site.judge(report())["verdict"] == "pass"
