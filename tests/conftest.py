"""Shared fixtures. Each imports what it needs when it is used, so that other tests pay nothing."""

import gc
import os
import shutil
import time
from contextlib import closing

import pytest

from support.requirements import needing

#: Files that take minutes. They start first, so that no process is left to finish alone.
SLOWEST = (
    "catalogue",
    "bug_reports",
    "exploration",
    "suite",
    "examples",
    "sanitized",
    "build",
    "modes",
    "faults",
    "warm_caches",
    "derived_inputs",
    "interruptions",
    "adoption",
    "bisection",
    "crossing",
    "deleted_check",
    "on_a_phone",
    "report",
    "wheel",
    "walks",
    "unlike_workers",
)

#: Plugins in this environment that the tested packages do not use. Each pytest that a test starts
#: would spend seconds on importing them.
UNUSED_PLUGINS = ("anyio", "huggingface_hub", "hydra_pytest", "kgb", "schemathesis", "time_machine")


#: What every process that a test starts is given.
SAVINGS = {
    # Each one that compiles would otherwise spend seconds on trying each instruction set.
    "TORCHINDUCTOR_VEC_ISA_OK": "1",
    # The other cores are busy with other tests. A test of threads asks for its own.
    "OMP_NUM_THREADS": "1",
    "OMP_WAIT_POLICY": "passive",
    # With these, malloc keeps freed memory and takes huge pages. An engine otherwise spends a fifth
    # of its time on faulting in each new tensor's pages.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x1000000:"
    "glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x10000000",
}


def pytest_configure():
    for name, value in SAVINGS.items():
        os.environ.setdefault(name, value)


def pytest_collection_modifyitems(items):
    items[:] = filter(_is_on_its_database, items)
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in SLOWEST)


def pytest_collection_finish():
    gc.freeze()  # Or each collection of garbage would walk all of torch and all the tests.
    gc.set_threshold(50_000)
    # Set any sooner, it would reach the workers of xdist.
    os.environ["PYTEST_ADDOPTS"] = " ".join(f"-p no:{name}" for name in UNUSED_PLUGINS)


def _is_on_its_database(item):
    mark, given = item.get_closest_marker("only_on"), getattr(item, "callspec", None)
    return not (mark and given) or given.params.get("database_url", mark.args[0]) in mark.args


@pytest.fixture
def repo(tmp_path):
    from support.repos import Repo

    return Repo(tmp_path / "repo")


@pytest.fixture(scope="session")
def postgres():
    from support.services import Postgres

    with needing(Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "template.db"
    _migrate(f"sqlite:///{path}")
    return path


@pytest.fixture(scope="session")
def postgres_template(postgres):
    with postgres.database() as url:
        _migrate(url)
        yield url.rpartition("/")[2]


def _migrate(url):
    from ulpwatch_migrations.upgrade import upgrade
    from ulpwatch_service.db.database import Database

    with closing(Database(url)) as database:
        upgrade(database.writer)


@pytest.fixture(scope="session")
def shared_statements():
    from support.statements import share_compiled_statements

    share_compiled_statements()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path, shared_statements):
    """A copy of a migrated database, unless the test is marked `empty_database`."""
    is_empty, fixture = request.node.get_closest_marker("empty_database"), request.getfixturevalue
    if request.param == "sqlite":
        if not is_empty:
            shutil.copy(fixture("sqlite_template"), tmp_path / "test.db")
        yield f"sqlite:///{tmp_path / 'test.db'}"
    else:
        template = "template1" if is_empty else fixture("postgres_template")
        with fixture("postgres").database(template) as url:
            yield url


@pytest.fixture
def site(tmp_path, repo, database_url):
    from support.site import running_site

    with running_site(tmp_path / "data", database_url, repo) as site:
        yield site


@pytest.fixture
def clock(time_machine):
    """Stops the date until `clock.shift(seconds)`, so that a busy machine ends no wait early."""
    time_machine.move_to(round(time.time()), tick=False)
    return time_machine


@pytest.fixture
def hub():
    from support.github import running_github

    with running_github() as hub:
        yield hub


@pytest.fixture(scope="module")
def browser():
    from support.browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    from support.browser import watched_page

    with watched_page(browser) as page:
        yield page
