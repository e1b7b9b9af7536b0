"""`ulpwatch reproduce` with real checkouts, builds and cases. The test plays the worker."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.reports import BROKEN_BUILD, explored, failed, measured, report
from support.server import ulpwatch
from support.site import running_site
from ulpwatch_cli.reproduce.command import reproduce
from ulpwatch_service.errors import Refusal

pytestmark = pytest.mark.only_on("sqlite")

SUITE = """
    import torch
    import ops
    from ulpwatch import Case, check

    @check
    def doubled():
        return Case(ops.double, lambda x: x * 2, args=(torch.randn(8),))

    @check
    def scaled():
        return Case(ops.scale, lambda x: x * 1.7, args=(torch.randn(4096).bfloat16(),))

    @check
    def tiled():
        return Case(ops.negate, lambda x: -x, args=(torch.randn(2, 64),))

    @check
    def untouched():
        raise SystemExit("this case is not to run")
"""
GOOD = """
import torch
def double(x): return x * 2
def scale(x): return (x.float() * 1.7).to(x.dtype)
def negate(x): return -x
"""
BAD = """
import torch
def double(x): return x * 3
def truncate(x): return (x.contiguous().view(torch.int32) & -65536).view(torch.float32)
def scale(x): return truncate(x.float() * 1.7).to(x.dtype)
def negate(x): return -x if x.shape[-1] % 32 == 0 else x + 1
"""


def checkouts(output):
    return [Path(shlex.split(line)[1]) for line in re.findall(r"^  (cd .*)", output, re.MULTILINE)]


def test_three_faults_show_from_an_empty_folder_and_one_is_mended(tmp_path, repo, database_url):
    config = 'suites = ["suite.py"]\nmodes = ["eager"]\nbuild = []\njobs = 1\n'
    (empty := tmp_path / "an empty folder").mkdir()
    with running_site(tmp_path / "data", database_url, repo, {"subfolder": "lib"}) as site:
        repo.commit(files={"lib/ulpwatch.toml": config, "lib/suite.py": SUITE, "lib/ops.py": GOOD})
        good = report(measured("doubled"), measured("scaled"), explored(check="tiled"))
        site.judge(good, repo.git("rev-parse", "HEAD"))
        bad = report(failed("doubled"), measured("scaled", 0.6), explored("wrong", "tiled"))
        run = site.judge(bad, repo.commit("Break \x1b[2J all", {"lib/ops.py": BAD}))

        done = ulpwatch("reproduce", f"{run['url']}/#results", cwd=empty)
        assert done.returncode == 1, done.stdout + done.stderr
        for line in (
            r"doubled in eager\n  It shows: output: rms error",
            r"scaled in eager\n  It shows: output: error rose from 0.29 to 0.5",
            r"tiled in eager\n  It shows: wrong when the last dimension of x is not a multiple",
            r"  device_name: .* here, Test CPU on the worker",
        ):
            assert re.search(line, done.stdout), done.stdout
        assert "untouched" not in done.stdout and "\x1b" not in done.stdout
        ours, baseline = checkouts(done.stdout)
        assert ((ours / "ops.py").read_text(), (baseline / "ops.py").read_text()) == (BAD, GOOD)

        (ours / "ops.py").write_text(BAD.replace("x * 3", "x + x"))
        shutil.rmtree(repo.path)
        done = ulpwatch("reproduce", f"{run['url']}?case=doubled&mode=eager", cwd=ours)
        assert done.returncode == 0, done.stdout + done.stderr
        assert done.stdout.endswith("The fault does not show here. That is with your edits.\n")
        assert checkouts(done.stdout) == [ours]
        assert "../../run COMMAND" in done.stdout
        command = ["../../run", "ulpwatch", "check", "--help"]
        assert "--baseline" in subprocess.check_output(command, cwd=ours, text=True)


def test_a_forks_broken_build_needs_consent_and_its_checkout_is_kept(
    site, tmp_path, monkeypatch, capsys
):
    repo, config = (
        site.repo,
        'suites = ["*.py"]\nbuild = ["echo $ULPWATCH_TOKEN. >> built; exit 3"]\n',
    )
    site.judge(BROKEN_BUILD, repo.git("rev-parse", "HEAD"))
    repo.git("switch", "--quiet", "--detach")
    sha = repo.commit(files={"ulpwatch.toml": config})
    repo.git("update-ref", "refs/pull/1/head", sha)
    repo.switch("main")
    body = {"commit": sha, "by": "Tester"}
    run = site.http.post("/api/v1/projects/demo/approvals", json=body).raise_for_status().json()
    site.answer(BROKEN_BUILD)

    monkeypatch.chdir(tmp_path)
    (tools := tmp_path / "tools").mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.setenv("ULPWATCH_TOKEN", "secret")
    with pytest.raises(Refusal, match=r"fork's code.*bubblewrap is not installed"):
        reproduce(run["url"])
    assert not (tmp_path / "ulpwatch-reproduce").exists()

    monkeypatch.setenv("ULPWATCH_SANDBOX", "off")
    assert [reproduce(run["url"]) for _ in range(2)] == [1, 1]
    output = capsys.readouterr().out
    assert "it runs with NO sandbox" in output and "It shows: the build failed" in output
    assert (checkouts(output)[0] / "built").read_text() == ".\n.\n"
