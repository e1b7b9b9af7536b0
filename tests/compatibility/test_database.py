"""A database that a release wrote opens whole, and its unfinished work is carried on."""

import gzip
import json
import warnings
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from sqlalchemy import MetaData, create_engine, func, insert, select
from sqlalchemy.exc import SAWarning

from support.documents import missing_from
from support.reports import failed, report
from support.site import serving
from ulpwatch_migrations.upgrade import alembic_config
from ulpwatch_service.db.database import Database
from ulpwatch_service.regressions.settling import settle_all

RELEASE = Path(__file__).with_name("cc477ec")
RESPONSES = json.loads(gzip.decompress((RELEASE / "responses.json.gz").read_bytes()))
#: The secret of the one token in the database, which may post to the project.
TOKEN = "ulpw_dddCyBKcUwL1MeVqdRWRnN2xjznYfXAnMyHTz4BoADY"


def tables_of(connection):
    metadata = MetaData()
    metadata.reflect(connection)
    with warnings.catch_warnings(action="ignore", category=SAWarning):
        return [table for table in metadata.sorted_tables if table.name != "alembic_version"]


def copy_to_postgresql(file, url):
    """Builds the released schema there, and fills it with the same rows."""
    source = create_engine(f"sqlite:///{file}")
    with closing(Database(url)) as target, target.writer.begin() as to, source.connect() as of:
        command.upgrade(alembic_config(to), "0001")
        theirs = {table.name: table for table in tables_of(of)}
        for table in tables_of(to):
            for row in of.execute(select(theirs[table.name])).mappings():
                to.execute(insert(table).values(**row))
            if "id" in table.c and table.c.id.server_default is not None:
                sequence = func.pg_get_serial_sequence(table.name, "id")
                to.execute(select(func.setval(sequence, func.max(table.c.id))))
    source.dispose()


@pytest.fixture
def site(tmp_path, database_url):
    file = tmp_path / "test.db"
    file.write_bytes(gzip.decompress((RELEASE / "database.sqlite.gz").read_bytes()))
    if not database_url.startswith("sqlite"):
        copy_to_postgresql(file, database_url)
    with serving(tmp_path / "data", database_url) as site:
        yield site


def test_the_api_answers_as_the_release_did(site):
    settle_all(site.database)  # As a server does when it starts.
    for path, released in RESPONSES.items():
        answer = site.http.get(f"/api/v1{path}").raise_for_status().text
        assert missing_from(json.loads(answer.replace(site.url, "SITE")), released, path) == []
    assert site.log(1) == "==> Running the checks\n"
    as_token = {"Authorization": f"Bearer {TOKEN}"}
    assert site.http.post("/api/v1/runs/9/cancel", headers=as_token).status_code == 200


def test_its_pages_point_at_the_figure_that_got_worse(site):
    for path in ("/", "/projects/demo", "/queue", *(f"/runs/{id}" for id in range(1, 11))):
        assert site.http.get(path).status_code == 200
    pages = [site.http.get(f"/regressions/{id}").raise_for_status().text for id in range(1, 6)]
    assert "▲ 1.4 ULP" in pages[0]
    assert "▲ 2 ms" in pages[2] and "▲ 20 MiB" in pages[3]


def test_its_commits_can_be_compared(site):
    runs = RESPONSES["/projects/demo/runs"]["items"]
    found = site.get("/projects/demo/comparison", base=runs[-1]["commit"], head=runs[-2]["commit"])
    changes = {result["check"]: result["change"] for result in found["items"]}
    assert changes == {"a": "regressed", "b": "same", "c": "same"}


def test_a_waiting_job_is_judged_and_a_bisection_goes_on(site):
    site.answer(site.rematcher(None), site.claim())
    assert site.run(10)["reason"].startswith("3 of 4 results passed")
    culprit = site.answer(report(failed("late")))
    assert site.regressions()[0]["culprit"] == culprit
