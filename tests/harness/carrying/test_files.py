"""What a record says of files, variables and installed packages."""

import os
import subprocess
import sys
import time
from contextlib import closing

import pytest

from ulpwatch.project.config import Config
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.selection import Selection
from ulpwatch.reach import NATIVE_SOURCES
from ulpwatch.runner.carrying.circumstances import circumstances
from ulpwatch.runner.carrying.distributions import Distributions
from ulpwatch.runner.carrying.files import CONTENTS, Files
from ulpwatch.runner.carrying.reads import Reads
from ulpwatch.runner.supervisor import Options


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("edited", ["repo/data/x.txt", "venv/share/x.txt", "repo/include/x.h"])
def test_a_file_beside_the_project_is_looked_for_in_each_commits_own_workspace(tmp_path, edited):
    files = dict.fromkeys(("repo/.git/HEAD", "repo/sub/a.py", edited), "1")
    places = write(tmp_path / "old", files), write(tmp_path / "new", files | {edited: "2"})
    old, new = (Files(x / "repo/sub", str(x / "venv/bin/python")) for x in places)
    name = NATIVE_SOURCES if edited.endswith(".h") else old.name(str(places[0] / edited))
    assert old.digest(name) != new.digest(name)


def test_a_new_data_file_changes_its_package_and_a_new_module_does_not(tmp_path):
    def digest(files):
        return Files(write(tmp_path, files), sys.executable).digest(f"pkg{CONTENTS}")

    assert digest({"pkg/a.py": ""}) == digest({"pkg/b.py": ""}) != digest({"pkg/tuned/a.json": ""})


def test_any_process_is_seen_to_read_what_was_there_before(tmp_path):
    write(tmp_path, {"a/read.txt": "1", "unread.txt": "1", ".git/index": "1"})
    with closing(Reads(tmp_path)) as reads:
        command = "cp a/read.txt made.txt; cat made.txt .git/index"
        subprocess.run(command, shell=True, cwd=tmp_path, check=True, capture_output=True)
        assert (reads.take(), reads.is_whole) == ({str(tmp_path / "a/read.txt")}, True)


def test_an_upgrade_or_an_edit_of_another_package_shows_and_ones_own_build_does_not(tmp_path):
    root, site = write(tmp_path / "repo", {"pkg/__init__.py": ""}), tmp_path / "site-packages"

    def install(name, file, digest):
        write(site, {file: "", f"{name}-1.dist-info/RECORD": f"{file},sha256={digest},1\n"})
        return Distributions(root, [str(site)])

    first, built = install("lib", "lib/a.py", "1"), install("my_kernels", "pkg/_C.so", "1")
    assert (built.digest, built.own_files) == (first.digest, [f"{site}/pkg/_C.so"])
    assert (upgraded := install("lib", "lib/a.py", "2")).digest != first.digest
    file = f"{site}/lib/a.py"
    assert upgraded.vouches_for(file)
    os.utime(file, (later := (site / "lib/a.py").stat().st_mtime + 3600, later))
    assert not upgraded.vouches_for(file)


@pytest.mark.parametrize(
    ("variable", "counts"),
    [
        *((x, True) for x in ("MY_FAST_MATH=1", "TWO_PASS=1", "NO_TENSOR_CACHE=1", "INPUT_SIZE=8")),
        *((x, False) for x in ("OLDPWD=/a", "GITHUB_SHA=1", "MY_CACHE=/a", "DB_PASS=s3cr3t-word")),
    ],
)
def test_a_variable_counts_unless_it_only_says_where_or_which_job(
    tmp_path, monkeypatch, variable, counts
):
    def now():
        return circumstances(Checkout(tmp_path, Config(), ()), Selection(), Options(), {}, "")

    before = now()
    monkeypatch.setenv(*variable.split("="))
    assert (now() != before) == counts


def test_asking_git_whether_a_new_checkout_is_clean_reads_nothing(tmp_path):
    def git(*words):
        subprocess.run(["git", *words], cwd=tmp_path, check=True, capture_output=True)

    write(tmp_path, {"README.md": "1"})
    os.utime(tmp_path / "README.md", (a_moment_ago := time.time() - 2, a_moment_ago))
    git("init")
    git("add", "README.md")
    os.utime(tmp_path / ".git/index", (a_moment_ago, a_moment_ago))
    with closing(Reads(tmp_path)) as reads:
        git("--no-optional-locks", "status")
        assert reads.take() == {str(tmp_path / "README.md")}
        reads.begin()
        git("status")
        assert reads.take() == set()
