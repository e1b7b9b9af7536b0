"""Two commits are really built and run, and only what cannot matter may leave the digest alone."""

import os
import subprocess
import sys

import pytest

from ulpwatch.builds.workspace import Workspace
from ulpwatch_worker.builds.code_digest import watch_reads

FILES = {
    "ulpwatch.toml": "",
    "README.md": "old",
    "build.sh": "cc -shared -O1 scale.c -o ../venv/scale.so",
    "scale.c": '#include "scale.h"\nint scale(int x) { return x * FACTOR + x; }',
    "scale.h": "#define FACTOR 2",
    "helper.py": "ROWS = 1",
    "rows.txt": "1",
    "suite.py": """
import ctypes, helper, subprocess
open("ulpwatch.toml").read()
ctypes.CDLL("../venv/scale.so").scale(helper.ROWS)
subprocess.run(["cat", "rows.txt"], stdout=subprocess.DEVNULL)
""",
}


def digest(root, change=(), torch="2.13.0"):
    workspace = Workspace(root)
    for folder in (workspace.source, workspace.venv, workspace.home):
        folder.mkdir(parents=True)
    (workspace.venv / "pyvenv.cfg").write_text(f"command = python -m venv {workspace.venv}")
    for name, text in (FILES | dict(change)).items():
        (workspace.source / name).write_text(text)
    subprocess.run(["sh", "build.sh"], cwd=workspace.source, check=True)
    watched = watch_reads(workspace)
    subprocess.run([sys.executable, "-SB", "suite.py"], cwd=workspace.source, check=True)
    return watched.digest({"torch": torch})


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    folder = tmp_path_factory.mktemp("before")
    if os.statvfs(folder).f_flag & os.ST_NOATIME:
        pytest.skip("this filesystem keeps no access times")
    return digest(folder)


def test_a_comment_and_a_file_that_is_never_read_change_nothing(tmp_path, before):
    change = {"README.md": "new", "scale.h": "#define FACTOR 2  // Why."}
    assert digest(tmp_path, change) == before != ""


@pytest.mark.parametrize(
    "change",
    [
        {"helper.py": "ROWS = 2"},
        {"scale.h": "#define FACTOR 4"},
        {"build.sh": FILES["build.sh"].replace("-O1", "-O0")},
        {"rows.txt": "2"},
        {"ulpwatch.toml": "env = {OMP_NUM_THREADS = '1'}"},
        {"use-slow-path": ""},
        {"build.sh": FILES["build.sh"] + "; cp scale.h ../home"},
    ],
    ids=["helper", "header", "build flag", "read by a child", "config", "new file", "home"],
)
def test_a_change_to_one_file_is_noticed(tmp_path, before, change):
    assert digest(tmp_path, change) not in (before, "")


def test_another_torch_is_noticed(tmp_path, before):
    assert digest(tmp_path, torch="2.14.0") not in (before, "")


@pytest.mark.parametrize(
    "suite",
    [
        "pass",  # As if the filesystem kept no access times.
        FILES["suite.py"] + "open('rows.txt', 'w').close()",
        FILES["suite.py"] + "import os; os.remove('rows.txt')",
    ],
    ids=["no read shows", "overwritten", "removed"],
)
def test_there_is_no_digest_if_what_was_read_cannot_be_told(tmp_path, suite):
    assert digest(tmp_path, {"suite.py": suite}) == ""
