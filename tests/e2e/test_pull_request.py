"""A real server and worker, a private repository, and a stand-in for GitHub."""

import re

import pytest
from playwright.sync_api import expect

from support import github, toy
from support.api import wait_for
from support.deliveries import comment, pull, signed
from support.github import Refused
from support.requirements import require_sandbox
from support.server import running_server

CHECKS_ONLY = {"numerics/suite.py": toy.SUITE.partition("    @benchmark")[0]}


@pytest.fixture
def server(hub, tmp_path):
    variables = {"ULPWATCH_GITHUB_URL": hub.url, "ULPWATCH_DEVICE": "cpu", "ULPWATCH_PRIVATE": "1"}
    with running_server(tmp_path / "data", **variables) as server:
        yield server


def test_from_making_the_app_to_a_forks_check_and_comment(server, hub, repo, page):
    require_sandbox()
    token = (server.data / "admin-token").read_text().strip()
    page.goto(f"{server.url}/settings")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("button", name="Create the App").click()
    expect(page.locator("#github")).to_contain_text(f"App {github.APP_ID}")
    forged = server.http.get("/settings/github", params={"code": "onetimecode", "state": "guess"})
    assert forged.status_code == 403

    hub.repo = repo
    repo.commit(files=toy.project("build = []") | CHECKS_ONLY)
    repo.git("switch", "--quiet", "--detach")
    sha = repo.commit("Tune the gradient", toy.package(slope="3.001"))
    repo.git("update-ref", "refs/pull/7/head", sha)
    repo.switch("main")
    server.register(repo, url=f"{hub.url}/{github.REPO}.git", github=github.REPO)
    wait_for(lambda: "success" in hub.history)  # It catches up with main by itself.
    hub.history.clear()
    limits = [
        Refused(403, "A secondary rate limit", retry_after=1),
        Refused(429, "Wait", retry_after=1),
    ]
    hub.faults.extend([*limits, Refused(502, "Bad gateway")])
    server.http.post(**signed(*pull(sha, fork=True))).raise_for_status()
    wait_for(lambda: hub.comments)
    runs = server.get("/projects/demo/runs")["items"]
    assert (hub.check_of(sha)["status"], [run["ref"] for run in runs]) == ("queued", ["main"])

    command = re.search("/ulpwatch approve .*", hub.comment_on(7))[0]
    server.http.post(**signed(*comment(command), form=True)).raise_for_status()
    wait_for(lambda: "Newly wrong" in hub.comment_on(7) or "could not" in hub.comment_on(7), 300)
    assert (hub.check_of(sha)["conclusion"], len(hub.checks)) == ("failure", 2)
    assert "grad of x" in hub.comment_on(7) and "in_progress" in hub.history
    assert "as it is a fork's, no network" in server.log(2)
    page.goto(re.search(r"\[plot\]\((\S+)\)", hub.comment_on(7))[1])
    expect(page.locator("figure", has_text="Error of grad").locator(".point").first).to_be_visible()

    said = (
        server.output
        + server.log(1)
        + server.log(2)
        + next(server.data.glob("mirrors/*.git/config")).read_text()
    )
    assert "Bad gateway" in said
    for secret in ("planted", token, "PRIVATE KEY", "onetimecode", "Authorization"):
        assert secret not in said
