"""The real worker finds the commit that broke the build, though nobody posted it."""

from support import toy
from support.api import wait_for
from support.server import running_server


def bisected(server, repo, good, head):
    server.register(repo)
    _, last = server.post(good), server.post(head)
    assert server.finished(last)["verdict"] == "fail"
    wait_for(lambda: not server.regressions()[0]["bisecting"])
    [regression] = server.regressions()
    return regression


def test_a_broken_build_in_the_middle_of_a_push_is_found(repo, tmp_path):
    good = repo.commit("Add cube", toy.project("build = []"))
    repo.commit("Change nothing")
    culprit = repo.commit("Add a step", {"ulpwatch.toml": toy.CONFIG + 'build = ["exit 7"]'})
    head = repo.commit("Leave it broken")
    with running_server(tmp_path / "data", ULPWATCH_DEVICE="cpu") as server:
        regression = bisected(server, repo, good, head)
        assert (regression["kind"], regression["culprit"]) == ("build", culprit)
        assert regression["reason"] == "the build failed: `exit 7` exited with status 7"
