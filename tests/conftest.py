"""Shared fixtures. Each imports what it needs when it is used, so that other tests pay nothing."""

import gc
import os
import time

import pytest

from support.requirements import needing

#: Files that take minutes. They start first, so that neither process is left to finish alone.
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
    "kinds",
)


def pytest_configure():
    # Every process that compiles would otherwise spend seconds on trying each instruction set.
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")


def pytest_collection_modifyitems(items):
    items[:] = filter(_is_on_its_database, items)
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in SLOWEST)


def pytest_collection_finish():
    gc.freeze()  # Or each collection of garbage would walk all of torch and all the tests.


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


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'test.db'}"
    else:
        with request.getfixturevalue("postgres").database() as url:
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
