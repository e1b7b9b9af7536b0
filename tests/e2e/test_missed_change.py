"""The real worker and the real harness, on a change that reaches a test by no code of its own."""

import pytest

from support.workers import work
from ulpwatch_service.posting.schedule import run_tip
from ulpwatch_service.projects.registry import find_project

OPS = """
    import torch

    def half(x):
        {leak}
        return x / 2
"""
FILES = {
    "ulpwatch.toml": """
        pytest = ["tests/", "--disable-plugin-autoload", "-o", "pythonpath=."]
        build = []
        explore = "off"
        jobs = 1
    """,
    "ops.py": OPS.format(leak=""),
    "tests/test_a.py": "import ops, torch\ndef test_half(): assert ops.half(torch.ones(())) == 0.5",
    "tests/test_b.py": """
        import torch
        def test_tiny():
            tiny = torch.tensor([1e-39]) * 1e30
            torch.testing.assert_close(tiny * 1e9, torch.ones(1), atol=0.01, rtol=0)
    """,
}


@pytest.mark.only_on("sqlite")
def test_a_scheduled_run_blames_the_commit_that_leaks_a_setting_into_another_test(site):
    site.post(site.repo.commit(files=FILES))
    leak = OPS.format(leak="torch.set_flush_denormal(True)")
    id = site.post(culprit := site.repo.commit(files={"ops.py": leak}))
    work(site)
    carried = {one["case"]: one["carried"] for one in site.results(id) if one["node_id"]}
    assert carried == {"tests/test_a.py::test_half": False, "tests/test_b.py::test_tiny": True}
    assert (site.run(id)["verdict"], site.regressions()) == ("pass", [])

    site.http.patch("/api/v1/projects/demo", json={"schedule_seconds": 86400}).raise_for_status()
    with site.database.read() as session:
        project = find_project(session, "demo")
    run_tip(site.database, site.mirrors, project)
    work(site)
    [regression] = site.regressions()
    assert (regression["culprit"], regression["checks"]) == (culprit, ["tests/test_b.py"])
    assert "The selection missed" in site.http.get(f"/regressions/{regression['id']}").text
