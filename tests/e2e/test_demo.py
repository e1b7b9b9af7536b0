"""The start of the demo, from a wheel. `ulpwatch demo --exit` checks the whole of it."""

import re
import subprocess
import sys
import zipfile
from types import SimpleNamespace

from support.api import Api
from support.harness import REPOSITORY
from support.server import environment, ulpwatch
from ulpwatch_service.demo.history import DemoCommit
from ulpwatch_service.demo.score import score


def test_from_a_wheel_it_makes_its_history_and_the_first_commit_passes(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    code = "from ulpwatch_service.cli import entry; print(entry.__file__); entry.main()"
    command = [sys.executable, "-uc", code, "demo", "--port", "0", "--data", tmp_path / "data"]
    env = environment(PYTHONPATH=str(site), ULPWATCH_DATABASE_URL=f"sqlite:///{tmp_path}/real.db")
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            assert demo.stdout.readline().startswith(str(site))
            api = Api(re.search(r"http\S+", demo.stdout.readline())[0], "none")
            assert api.finished(1)["reason"] == "13 of 13 results passed"
            assert "Histories" in api.http.get("/projects/demo-kernels").text
        finally:
            demo.terminate()
    assert not (tmp_path / "real.db").exists()
    again = ulpwatch("demo", "--data", tmp_path / "data")
    assert (again.returncode, "not an empty folder" in again.stderr) == (2, True)


def test_the_score_objects_to_wrong_blame_a_miss_and_an_unnoticed_fix():
    def blame(sha, kind, fixed_in=None):
        commit, fix = SimpleNamespace(sha=sha), SimpleNamespace(sha=fixed_in)
        fixed = fixed_in and SimpleNamespace(run=SimpleNamespace(commit=fix))
        facts = {"kind": kind, "fixed_job": fixed, "checks": [], "reason": ""}
        return SimpleNamespace(first_bad=commit, culprit=commit, **facts)

    commits = [DemoCommit("a", "Slow", plants="speed"), DemoCommit("b", "Fix", fixes="Slow")]
    for found, right in [
        ([blame("a", "speed", "b")], [True]),
        ([blame("a", "speed")], [False]),
        ([blame("b", "speed")], [False, False]),
        ([], [False]),
    ]:
        assert [verdict for verdict, _ in score(commits, found)] == right
