"""Opening what an earlier release wrote, from its folder in `tests/compatibility`."""

import gzip
import json
import warnings
from contextlib import closing, contextmanager
from pathlib import Path

from alembic import command
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, func, insert, select, update
from sqlalchemy.exc import SAWarning

from support.site import serving
from ulpwatch_migrations.upgrade import alembic_config
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.regressions.settling import settle_all

RELEASES = ("cc477ec", "c9edabc")


def folder_of(release):
    return Path(__file__).parents[1] / "compatibility" / release


def unzipped(release, name):
    return gzip.decompress((folder_of(release) / f"{name}.gz").read_bytes())


def responses_of(release):
    return json.loads(unzipped(release, "responses.json"))


@contextmanager
def upgraded_site(release, tmp_path, database_url):
    """Today's server, just started on the release's database."""
    file = tmp_path / "test.db"
    file.write_bytes(unzipped(release, "database.sqlite"))
    if not database_url.startswith("sqlite"):
        _copy_to_postgresql(file, database_url)
    with serving(tmp_path / "data", database_url) as site:
        settle_all(site.database)
        yield site


def restore_repository(site, repo):
    """Lets a site on the database of c9edabc take more commits, from the same worker."""
    repo.git("pull", "--quiet", str(folder_of("c9edabc") / "repository.bundle"), "main")
    with site.database.write() as session:
        session.execute(update(Project).values(url=str(repo.path)))
    site.repo, site.base_digest = repo, "upgraded"


def _tables_of(connection):
    metadata = MetaData()
    metadata.reflect(connection)
    with warnings.catch_warnings(action="ignore", category=SAWarning):
        return [table for table in metadata.sorted_tables if table.name != "alembic_version"]


def _copy_to_postgresql(file, url):
    """Builds the released schema there, and fills it with the same rows."""
    source = create_engine(f"sqlite:///{file}")
    with closing(Database(url)) as target, target.writer.begin() as to, source.connect() as of:
        command.upgrade(alembic_config(to), MigrationContext.configure(of).get_current_revision())
        theirs = {table.name: table for table in _tables_of(of)}
        for table in _tables_of(to):
            # One statement for all rows, as a job may have a later one as its baseline.
            if rows := of.execute(select(theirs[table.name])).mappings().all():
                to.execute(insert(table).values([dict(row) for row in rows]))
            if "id" in table.c and table.c.id.server_default is not None:
                sequence = func.pg_get_serial_sequence(table.name, "id")
                to.execute(select(func.setval(sequence, func.max(table.c.id))))
    source.dispose()
