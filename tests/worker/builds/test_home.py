"""A build that leaves its code in the home folder is still told apart from its baseline's."""

import pytest

from support.requirements import require_sandbox
from support.workers import work

SUITE = """
import pathlib
import torch
from ulpwatch import Case, check

FACTOR = float((pathlib.Path.home() / ".cache/factor").read_text())


@check
def double():
    x = torch.randn(8, 8)
    return Case(lambda x: FACTOR * x, lambda x: 2 * x, args=(x,))
"""
CONFIG = """
suites = "numerics"
modes = ["eager"]
explore = "off"
build = "mkdir -p ~/.cache && cp factor ~/.cache/"
"""


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("sandbox", ["off", "required"])
def test_the_baseline_is_retried_with_what_its_own_build_left(site, tmp_path, monkeypatch, sandbox):
    if sandbox == "required":
        require_sandbox()
    monkeypatch.setenv("HOME", str(tmp_path))
    site.post(
        site.repo.commit(files={"ulpwatch.toml": CONFIG, "numerics/s.py": SUITE, "factor": "2"})
    )
    id = site.post(site.repo.commit(files={"factor": "3"}))
    work(site, sandbox=sandbox)
    assert [result["outcome"] for result in site.results(id)] == ["newly_wrong"]
    assert [found["culprit"] for found in site.regressions()] == [site.run(id)["commit"]]
