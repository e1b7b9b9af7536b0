"""On a machine with no bubblewrap, only what an admin posted runs."""

import shutil

import pytest

from support import github
from support.deliveries import push, signed
from support.reports import failed, measured, report
from support.site import running_site
from support.workers import work
from ulpwatch_cli.local_repo import open_repo, run_head
from ulpwatch_service.github.inbox import handle_next
from ulpwatch_service.posting.polling import poll
from ulpwatch_service.projects.registry import find_project

BUILD = {"ulpwatch.toml": "suites = 'x.py'\nbuild = 'echo it $((6*7)); false'"}


@pytest.fixture(autouse=True)
def no_bubblewrap(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name, **more: None if name == "bwrap" else which(name, **more)
    )


def as_submitter(site, path, **body):
    headers = {"Authorization": f"Bearer {site.token('submit', 'demo', path)['token']}"}
    site.http.post(f"/api/v1{path}", json=body, headers=headers).raise_for_status()


def by_webhook(site, sha):
    site.http.post(**signed(*push(sha))).raise_for_status()
    handle_next(site.database, site.mirrors)


def by_polling(site, sha):
    with site.database.read() as session:
        project = find_project(session, "demo")
    poll(site.database, site.mirrors, project)


def by_token(site, sha):
    as_submitter(site, "/projects/demo/runs", commit=sha)


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("arrive", [by_webhook, by_polling, by_token])
def test_another_persons_commit_runs_only_once_an_admin_posts_it(
    tmp_path, database_url, repo, arrive
):
    linked, secret = {"github": github.REPO}, {"github_webhook_secret": github.SECRET}
    with running_site(tmp_path / "data", database_url, repo, linked, **secret) as site:
        arrive(site, repo.commit(files=BUILD))
        work(site)
        assert (site.run(1)["verdict"], "it 42" in site.log(1)) == ("error", False)
        assert "only in a sandbox, but bubblewrap is not installed" in site.run(1)["reason"]
        site.http.post("/api/v1/runs/1/rerun").raise_for_status()
        work(site)
        assert "it 42" in site.log(2)


@pytest.mark.only_on("sqlite")
def test_it_runs_once_the_sandbox_is_turned_off_by_name(site):
    by_token(site, site.repo.commit(files=BUILD))
    work(site, sandbox="off")
    assert "it 42" in site.log(1)


@pytest.mark.only_on("sqlite")
def test_serving_a_local_repository_runs_its_head(site):
    site.repo.commit(files=BUILD)
    _, id = run_head(site.database, site.mirrors, open_repo(site.repo.path), "default")
    work(site)
    assert "it 42" in site.log(id)


def test_an_admins_commit_brings_its_baseline_and_bisection_but_nothing_later(site):
    def do_all():
        leases = []
        while lease := site.claim():
            leases.append((lease.source.sha, lease.by_admin))
            site.answer(report(failed() if lease.source.sha == bad else measured()), lease)
        return leases

    base, skipped, bad, later = (site.repo.commit() for _ in range(4))
    site.repo.branch("topic", base)
    site.post(topic := site.repo.commit())
    assert set(do_all()) == {(topic, True), (base, True)}
    site.post(bad)
    assert set(do_all()) == {(bad, True), (skipped, True)}
    by_token(site, later)
    assert do_all() == [(later, False)]


def test_an_old_commit_with_suites_that_no_admin_chose_is_not_an_admins(site):
    site.repo.commit()
    site.judge(report(measured()))
    site.repo.branch("topic")
    site.repo.commit()
    as_submitter(site, "/projects/demo/backfill", count=2, suite_from="topic")
    lease = site.claim()
    assert not lease.by_admin
    site.http.post("/api/v1/projects/demo/backfill", json={"count": 3, "suite_from": "topic"})
    leases = list(iter(site.claim, None))
    assert leases and all(one.by_admin and one.source.suite_sha for one in leases)
