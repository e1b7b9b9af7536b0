"""A commit breaks only odd widths in a package whose tests have one even width."""

import shlex

from playwright.sync_api import expect

from support.api import wait_for
from support.server import running_server, ulpwatch

TESTS = """
    import torch
    from pairs import double

    def test_double():
        x = torch.randn(1, 128)
        torch.testing.assert_close(double(x), 2 * x)
"""
KERNEL = """
    def double(x):
        y = x.new_zeros(x.shape)
        end = {end}
        y[..., :end] = x[..., :end] + x[..., :end]
        return y
"""
PROJECT = {
    "ulpwatch.toml": 'pytest = ["tests/", "--disable-plugin-autoload"]\nbuild = []\n',
    "tests/test_double.py": TESTS,
    "pairs.py": KERNEL.format(end="x.shape[-1]"),
}


def test_it_is_bisected_and_its_page_gives_the_boundary_and_the_command(repo, tmp_path, page):
    good = repo.commit("Add double", PROJECT)
    culprit = repo.commit("Take pairs", {"pairs.py": KERNEL.format(end="x.shape[-1] // 2 * 2")})
    head = repo.commit("Change nothing again")
    with running_server(tmp_path / "data", ULPWATCH_DEVICE="cpu") as server:
        server.register(repo)
        first, last = server.post(good), server.post(head)
        assert [server.finished(id)["verdict"] for id in (first, last)] == ["pass", "fail"]
        wait_for(lambda: not server.regressions()[0]["bisecting"])
        assert [regression["culprit"] for regression in server.regressions()] == [culprit]

        page.goto(f"{server.url}/regressions/1")
        expect(page.locator("#culprit")).to_contain_text(f"{culprit[:8]} Take pairs")
        expect(page.locator("main")).to_contain_text("wrong when the last dimension of x is odd")
        command = page.locator("#summary .command code").nth(1).inner_text()
        page.wait_for_load_state("networkidle")
        page.close()

    repo.git("checkout", "--quiet", culprit)
    assert ulpwatch(*shlex.split(command)[1:], cwd=repo.path).returncode == 1
