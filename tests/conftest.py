"""Shared fixtures. Each imports what it needs when it is used, so that other tests pay nothing."""

import pytest


@pytest.fixture
def repo(tmp_path):
    from support.repos import Repo

    return Repo(tmp_path / "repo")


@pytest.fixture
def database_url(tmp_path):
    from support.databases import empty_database

    with empty_database(tmp_path) as url:
        yield url


@pytest.fixture
def site(tmp_path, repo, database_url):
    from support.site import running_site

    with running_site(tmp_path / "data", database_url, repo) as site:
        yield site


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
