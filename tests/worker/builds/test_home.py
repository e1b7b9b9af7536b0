"""A build that leaves its code in the home folder is still told apart from its baseline's."""

import io

import pytest

from support.requirements import require_sandbox
from support.workers import work
from ulpwatch_cli.reproduce.terminal_log import TerminalLog
from ulpwatch_service.queue.interface import Source
from ulpwatch_service.settings import Settings
from ulpwatch_worker.builds.caches import open_caches
from ulpwatch_worker.builds.confinement import open_confinement
from ulpwatch_worker.commands.processes import ResourceLimits
from ulpwatch_worker.machine.devices import set_up_worker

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


def test_a_fork_cannot_read_what_its_baseline_left_at_home(tmp_path):
    require_sandbox()
    setup = set_up_worker(Settings(data=tmp_path, device="cpu", sandbox="required"))
    with open_caches(tmp_path / "caches", 2**30, "demo") as caches:

        def built(key, fork=False):
            confinement = open_confinement(setup, caches, key, Source("0" * 40, fork=fork))
            workspace = confinement.workspace
            for folder in (workspace.source, workspace.venv, workspace.home):
                folder.mkdir()
            return confinement

        baseline, log = built("baseline"), TerminalLog(io.StringIO())
        (netrc := baseline.workspace.home / ".netrc").touch()
        command, limits = ["/usr/bin/test", "-e", str(netrc)], ResourceLimits(60, 4)
        exits = [
            one.run(command, {}, limits, log, baseline).status
            for one in (built("branch"), built("fork", fork=True))
        ]
    assert exits == [0, 1]
