"""A commit breaks only widths that no check or test has, and its page says which."""

import shlex

import pytest
from playwright.sync_api import expect

from support.api import wait_for
from support.server import running_server, ulpwatch

SUITE = """
    import torch
    from tiles import double
    from ulpwatch import Case, check

    @check()
    def doubles():
        return Case(double, lambda x: 2 * x, args=(torch.randn(1, 128),))
"""
TESTS = """
    import torch
    from tiles import double

    def test_double():
        x = torch.randn(1, 128)
        torch.testing.assert_close(double(x), 2 * x)
"""
KERNEL = """
    def double(x):
        y = x.new_zeros(x.shape)
        end = x.shape[-1] // {tile} * {tile}
        y[..., :end] = x[..., :end] + x[..., :end]
        return y
"""
WITH_A_SUITE = {
    "ulpwatch.toml": 'suites = ["suite.py"]\nbuild = []\nmodes = ["eager"]\n',
    "suite.py": SUITE,
}
WITH_TESTS = {
    "ulpwatch.toml": 'pytest = ["tests/", "--disable-plugin-autoload"]\nbuild = []\n',
    "tests/test_double.py": TESTS,
}


@pytest.mark.parametrize(
    ("project", "tile", "words"),
    [(WITH_A_SUITE, 32, "not a multiple of 32"), (WITH_TESTS, 2, "odd")],
    ids=["suite", "tests"],
)
def test_it_fails_is_bisected_and_its_page_gives_the_boundary_and_the_command(
    repo, tmp_path, page, project, tile, words
):
    good = repo.commit("Add double", project | {"tiles.py": KERNEL.format(tile=1)})
    culprit = repo.commit("Use tiles", {"tiles.py": KERNEL.format(tile=tile)})
    head = repo.commit("Change nothing again")
    with running_server(tmp_path / "data", ULPWATCH_DEVICE="cpu") as server:
        server.register(repo)
        first, last = server.post(good), server.post(head)
        assert [server.finished(id)["verdict"] for id in (first, last)] == ["pass", "fail"]
        wait_for(lambda: not server.regressions()[0]["bisecting"])
        assert [regression["culprit"] for regression in server.regressions()] == [culprit]

        [step] = server.results(server.get("/regressions/1")["run"])[-1:]
        assert any("right at both ends" in note for note in step["notes"])

        page.goto(f"{server.url}/regressions/1")
        expect(page.locator("#culprit")).to_contain_text(f"{culprit[:8]} Use tiles")
        boundary = f"wrong when the last dimension of x is {words}"
        expect(page.locator("main")).to_contain_text(boundary)
        command = page.locator("#summary .command code").nth(1).inner_text()
        page.wait_for_load_state("networkidle")
        page.close()

    for commit, status in [(culprit, 1), (good, 0)]:
        repo.git("checkout", "--quiet", commit)
        assert ulpwatch(*shlex.split(command)[1:], cwd=repo.path).returncode == status
