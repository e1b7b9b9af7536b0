"""A commit breaks a built package and deletes its check. A later one mends the package."""

from playwright.sync_api import expect

from support import toy
from support.server import running_server, ulpwatch

SUITE = """
    import torch
    from toy_ops import cube
    from ulpwatch import Case, check

    @check()
    def cubes():
        return Case(cube, lambda x: x**3, args=(torch.randn(1000, requires_grad=True),))

    @check()
    def forward_only():
        return Case(cube, lambda x: x**3, args=(torch.randn(1000),))
"""
SHOWN = "the baseline's check on this commit's code: grad of x"


def test_it_fails_is_reproduced_and_stays_open_until_the_op_is_mended(repo, tmp_path, page):
    good = repo.commit("Add cube", toy.project() | {"numerics/suite.py": SUITE})
    without = {"numerics/suite.py": SUITE.replace("@check()", "", 1)}
    bad = repo.commit("Simplify the gradient", toy.package(slope="3.01") | without)
    with running_server(tmp_path / "data", ULPWATCH_DEVICE="cpu") as server:
        server.register(repo)
        first, second = map(server.finished, [server.post(good), server.post(bad)])
        assert (first["verdict"], second["verdict"]) == ("pass", "fail")
        assert [(r["culprit"], r["state"]) for r in server.regressions()] == [(bad, "open")]
        for path in (second["url"], f"{server.url}/regressions/1"):
            page.goto(path)
            expect(page.locator("main")).to_contain_text(SHOWN)
            page.wait_for_load_state("networkidle")
        page.close()
        shown = ulpwatch("reproduce", f"{server.url}/regressions/1", cwd=tmp_path)
        assert shown.returncode == 1, shown.stdout + shown.stderr

        mended = repo.commit("Mend the gradient", toy.package())
        assert server.finished(server.post(mended))["verdict"] == "pass"
        assert [regression["fixed_in"] for regression in server.regressions()] == [mended]
