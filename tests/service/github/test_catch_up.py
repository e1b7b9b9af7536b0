"""What happens on GitHub with no delivery to tell of it."""

import threading
import time

import pytest

from support import repos
from support.deliveries import (
    comment,
    pull,
    push,
    unannounced_comment,
    unannounced_pull,
    unannounced_push,
)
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
def test_a_pull_request_from_before_the_config_gets_no_check_and_no_comment(linked):
    repo, hub = linked.repo, linked.hub
    before = repo.commit(files={"pyproject.toml": '[project]\ndependencies = ["ulpwatch"]'})
    repo.commit(files={"pyproject.toml": '[tool.ulpwatch]\nsuites = "numerics"'})
    repo.branch("deleting")
    unannounced_pull(hub, deleting := repo.commit(files={"pyproject.toml": None}), 1)
    repo.branch("old", before)
    unannounced_pull(hub, own := repo.commit(), 2)
    repo.git("switch", "--quiet", "--detach")
    unannounced_pull(hub, forks := repo.commit(), 3, fork=True)
    repo.git("update-ref", "refs/pull/3/head", forks)

    start_again(linked)
    linked.deliver(push(own, "refs/heads/old"))
    linked.deliver(pull(forks, "reopened", 3, fork=True))
    expected = [repo.git("rev-parse", "main"), deleting]
    assert [sha for sha, _ in linked.runs()] == expected
    assert ([check["head_sha"] for check in hub.checks.values()], hub.comments) == (expected, {})

    repo.switch("old")
    repo.git("merge", "--quiet", "--no-edit", "main")
    linked.deliver(pull(merged := repo.git("rev-parse", "HEAD"), "synchronize", 2))
    assert hub.check_of(merged)["status"] == "queued"


@pytest.mark.only_on("sqlite")
def test_pull_requests_from_before_the_link_are_taken_a_few_at_a_time(linked):
    repo, hub = linked.repo, linked.hub
    linked.with_a_baseline()
    old = [repo.commit() for _ in range(7)]
    for number, sha in enumerate(old, 1):
        unannounced_pull(hub, sha, number)

    def started():
        start_again(linked)
        return [sha for sha, _ in linked.runs()[1:]]

    assert started() == started() == old[:1:-1]
    linked.clock.shift(3600)
    unannounced_pull(hub, new := repo.commit(), 8, at=time.time() - 1800)
    assert started() == [*old[:1:-1], new]
    for _ in range(3):
        linked.answer(report())
    assert started() == [*old[:1:-1], new, old[1], old[0]]


@pytest.mark.only_on("postgresql")
def test_a_command_that_was_missed_is_carried_out_once(linked):
    repo, hub = linked.repo, linked.hub
    linked.with_a_baseline()
    start_again(linked)
    repo.git("switch", "--quiet", "--detach")
    unannounced_pull(hub, sha := repo.commit(), fork=True, at=time.time())
    repo.git("update-ref", "refs/pull/7/head", sha)
    approval = f"/ulpwatch approve {sha}"
    unannounced_comment(hub, approval, "reader")
    unannounced_comment(hub, approval)["updated_at"] = "2099-01-01T00:00:00Z"
    unannounced_comment(hub, approval)["html_url"] = f"{hub.url}/{REPO}/issues/7#issuecomment-1"
    start_again(linked)
    assert linked.runs()[1:] == []

    for _ in range(100):
        unannounced_comment(hub, "A remark")
    made = unannounced_comment(hub, approval)
    linked.clock.shift(30 * 86400)
    start_again(linked)
    assert linked.runs()[1:] == [(sha, "queued")]
    assert linked.deliver(comment(approval, id=made["id"])) == "seen before"

    too_early = unannounced_comment(hub, f"/ulpwatch accept {sha} Faster")
    linked.deliver(comment(too_early["body"], id=too_early["id"]))
    linked.answer(report(failed()))
    start_again(linked)
    assert hub.check_of(sha)["conclusion"] == "failure"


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
