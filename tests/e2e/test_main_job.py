"""A real server, a real build and the real harness, on a repository that is not ours."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from support import toy
from support.repos import Repo
from support.server import running_server, ulpwatch


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A good commit and then one with a slightly wrong gradient, posted back to back."""
    folder = tmp_path_factory.mktemp("story")
    repo = Repo(folder / "repo")
    good = repo.commit("Add cube", toy.project())
    bad = repo.commit("Tune the gradient", toy.package(slope="3.001"))
    with running_server(folder / "data", OMP_NUM_THREADS="2") as server:
        server.register(repo)
        first = server.post(good)
        submitted = ulpwatch("submit", "demo", bad, "--wait", "--data", server.data)
        yield server, server.run(first), server.run(first + 1), submitted


def test_the_good_commit_passes_and_the_wrong_gradient_is_named(story):
    server, good, bad, _ = story
    assert (good["verdict"], bad["verdict"]) == ("pass", "fail"), server.log(good["id"])
    assert "grad" in bad["reason"]
    wrong, benchmark = server.results(bad["id"])
    assert (wrong["case"], wrong["change"]) == ("cubes[size=1000]", "regressed")
    assert wrong["faults"] and all("grad" in fault for fault in wrong["faults"])
    assert (benchmark["status"], benchmark["change"]) == ("pass", "same")
    assert benchmark["timings"]["forward"]["median"] > 0
    assert benchmark["timings"]["forward"]["paired"]["rounds"] >= 3
    assert wrong["device"] == bad["jobs"][0]["environment"]["device"] in ("cpu", "cuda")
    [regression] = server.regressions()
    assert (regression["checks"], regression["culprit"]) == (["cubes"], bad["commit"])


def test_submit_exits_by_the_verdict_and_prints_the_command(story):
    server, _, bad, submitted = story
    assert submitted.returncode == 1
    assert server.results(bad["id"])[0]["command"] in submitted.stdout


def test_the_dashboard_draws_the_plots(story, page):
    page.goto(story[0].url)
    page.get_by_role("link", name="demo", exact=True).click()
    for caption in ("Worst error", "Median time"):
        expect(page.locator("figure", has_text=caption).locator(".point").nth(1)).to_be_visible()
    page.locator("#commits").get_by_role("link", name="Tune the gradient").click()
    expect(page.locator("#wrong")).to_contain_text("grad")
    expect(
        page.locator("figure", has_text="Error of grad").locator(".scatterlayer .js-line").first
    ).to_be_visible()
    expect(page.locator("#log")).to_contain_text("Successfully installed toy-ops")


def test_only_the_two_builds_are_kept_and_the_baselines_is_used_again(story):
    server, good, bad, _ = story
    kept = {path.name.split("-")[1] for path in (server.data / "caches/builds").iterdir()}
    assert kept == {good["commit"][:8], bad["commit"][:8]}
    assert f"Using the build of {good['commit']}" in server.log(bad["id"])
    assert not (server.data / "caches/tmp").exists()


def test_the_server_and_its_worker_never_load_torch(story):
    mapped = Path(f"/proc/{story[0].process.pid}/maps").read_text()
    assert "pydantic_core" in mapped
    assert "libtorch" not in mapped
