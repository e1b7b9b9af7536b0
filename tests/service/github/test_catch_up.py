"""What happens on GitHub with no delivery to tell of it."""

import threading

import pytest

from support import repos
from support.deliveries import pull, push, unannounced_pull, unannounced_push
from support.github import REPO, REPO_ID, Refused, need
from support.reports import failed, report
from ulpwatch_service.github import inbox
from ulpwatch_service.loops import ThreadPerKey
from ulpwatch_service.projects import github_client


def start_again(linked):
    threads = ThreadPerKey(threading.Event(), "A delivery")
    inbox.Inbox(linked.site.database, linked.site.mirrors, threads).ask_to_catch_up()
    linked.settle()


@pytest.mark.only_on("postgresql")
def test_every_push_and_pull_request_that_was_missed_gets_its_check_once(linked, monkeypatch):
    repo, hub = linked.repo, linked.hub
    linked.with_a_baseline()

    def on(branch):
        repo.branch(branch, "main")
        return repo.commit()

    updated, closed = on("updated"), on("closed")
    linked.deliver(pull(updated, number=1))
    linked.deliver(pull(closed, number=2))
    linked.deliver(pull(repo.git("rev-parse", "main"), number=5))  # GitHub will have lost it.
    repo.switch("updated")
    unannounced_pull(hub, newer := repo.commit(), 1)
    unannounced_pull(hub, closed, 2, "closed")
    repo.git("switch", "--quiet", "--detach", "main")
    unannounced_pull(hub, forks := repo.commit(), 3, fork=True)
    repo.git("update-ref", "refs/pull/3/head", forks)
    pushed, queued = on("pushed"), on("gh-readonly-queue/main/pr-1-abc")
    with monkeypatch.context() as patch:
        patch.setitem(repos._IDENTITY, "GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
        forgotten, old_pull = on("forgotten"), on("older-than-the-project")
    unannounced_pull(hub, old_pull, 4)
    repo.switch("main")
    tip = repo.commit()

    for _ in range(2):
        start_again(linked)
        waiting = dict.fromkeys([tip, queued, pushed, newer, old_pull], "queued")
        assert dict(linked.runs()[1:]) == {updated: "cancelled", closed: "cancelled", **waiting}
        assert len(linked.runs()) == 8
    assert {hub.check_of(sha)["status"] for sha in waiting} == {"queued"}
    assert "approve" in hub.check_of(forks)["output"]["title"]
    assert forgotten not in [check["head_sha"] for check in hub.checks.values()]

    repo.git("branch", "--move", "main", "trunk")
    start_again(linked)
    assert linked.site.get("/projects/demo")["default_branch"] == "trunk"
    monkeypatch.setattr(hub, "_read", lambda *_: need(False, "Pulls are unavailable", 503))
    start_again(linked)
    assert "Pulls are unavailable" in linked.site.http.get("/settings").text
    hub.refused.clear()


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("has_a_log", [True, False])
def test_each_of_several_missed_pushes_to_a_branch_gets_its_check(linked, has_a_log):
    repo, hub = linked.repo, linked.hub
    linked.with_a_baseline()

    def pushed(branch):
        repo.switch(branch)
        repo.commit()  # It goes up with the next, so it would have had no check.
        return unannounced_push(hub, repo.commit(), branch)

    pushed("main")
    linked.clock.shift(8 * 86400)
    earlier = [pushed("main"), pushed("topic")]
    for _ in range(100):  # A page of deleted branches.
        unannounced_push(hub, "0" * 40, "gone")
    pushed("topic")
    repo.git("reset", "--quiet", "--hard", earlier[1])
    tips = [pushed("main"), pushed("topic")]
    hub.activity = hub.activity if has_a_log else None

    for _ in range(2):
        start_again(linked)
        assert linked.runs()[1:] == [(sha, "queued") for sha in tips + earlier * has_a_log]
    assert {hub.check_of(sha)["status"] for sha in tips + earlier * has_a_log} == {"queued"}


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("while_down", [False, True])
def test_a_repository_is_followed_by_its_id(linked, while_down):
    hub, site = linked.hub, linked.site
    linked.deliver(push(first := linked.repo.commit()))
    hub.name, second = "elsewhere/renamed", linked.repo.commit()
    if while_down:
        start_again(linked)
    else:
        linked.deliver(push(second, repository={"full_name": hub.name, "id": REPO_ID}))
    assert hub.check_of(second)["status"] == "queued"

    linked.deliver(push(late := linked.repo.commit()))
    strangers = {"full_name": REPO, "id": 5}
    linked.deliver(push(linked.repo.commit(), repository=strangers))
    assert [sha for sha, _ in linked.runs()] == [first, second, late]
    project = site.get("/projects/demo")
    assert (project["github"], project["url"]) == (hub.name, f"{hub.url}/{hub.name}.git")

    site.http.patch("/api/v1/projects/demo", json={"github": "octo/other"}).raise_for_status()
    linked.deliver(push(linked.repo.commit(), repository={"full_name": hub.name, "id": REPO_ID}))
    assert (site.get("/projects/demo")["github"], len(linked.runs())) == ("octo/other", 3)


@pytest.mark.only_on("sqlite")
def test_an_update_that_github_calls_invalid_is_tried_again_and_shown(linked):
    hub, invalid = linked.hub, Refused(422, "Validation Failed")
    linked.deliver(push(sha := linked.repo.commit()))
    hub.faults.extend([invalid] * 7)
    linked.answer(report(failed()))
    for _ in range(8):
        linked.wait(3600)
    assert (len(hub.faults), hub.check_of(sha)["status"]) == (1, "queued")
    assert "422: Validation Failed" in linked.site.http.get("/settings").text
    for _ in range(2):
        linked.wait(86400)
    assert hub.check_of(sha)["conclusion"] == "failure"
    assert "Validation Failed" not in linked.site.http.get("/settings").text


def test_each_kind_of_github_has_its_api_in_its_own_place():
    sites = ["https://github.com", "https://octo.ghe.com", "https://ghe.example.com"]
    apis = ["https://api.github.com", "https://api.octo.ghe.com", "https://ghe.example.com/api/v3"]
    assert list(map(github_client.api_url, sites)) == apis
