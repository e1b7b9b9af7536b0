"""The examples that start a worker. Only their last commands are run, by bash."""

import shutil
import subprocess
import sys
from textwrap import dedent

import pytest

from support.harness import REPOSITORY
from support.server import environment

WORKFLOW = REPOSITORY / "examples/runners/ulpwatch.yml"
SCRIPT = REPOSITORY / "examples/runners/worker.sbatch"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflow_passes_actionlint():
    done = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.only_on("sqlite")
def test_each_starts_a_worker_that_exits_when_its_pool_is_idle(site, tmp_path):
    (home := tmp_path / "ulpwatch").mkdir()
    (home / "venv").symlink_to(sys.prefix)
    (home / "token").write_text((token := site.token("worker", "demo")["token"]) + "\n")
    folders = dict.fromkeys(("HOME", "TMPDIR", "RUNNER_TOOL_CACHE"), str(tmp_path))
    step = dedent(WORKFLOW.read_text().rpartition("run: |\n")[2])
    for arguments, variables in [
        (["-c", step], {"ULPWATCH_URL": site.url, "ULPWATCH_TOKEN": token}),
        ([SCRIPT, site.url], {}),
    ]:
        env = environment(ULPWATCH_DEVICE="cpu", ULPWATCH_SANDBOX="off", **folders, **variables)
        done = subprocess.run(["bash", *arguments], env=env, capture_output=True, text=True)
        assert (done.returncode, "pool gpu has no work left" in done.stdout) == (0, True), (
            done.stderr
        )
