"""What the cache holds for a commit and for the working tree. No engine runs here."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace

import pytest

from support.repos import Repo
from ulpwatch.builds.base_environment import probe_base
from ulpwatch.builds.cache import open_cache
from ulpwatch.builds.commit import BuiltCommit
from ulpwatch.builds.git import Repository
from ulpwatch.builds.local import BuildError, LocalBuilder
from ulpwatch.builds.working_tree import build_working_tree
from ulpwatch.cli import main
from ulpwatch.project.discovery import find_checkout
from ulpwatch.report import Report

PROJECT = {
    "ulpwatch.toml": 'pytest = "tests"\nbuild = "cat k.h >> built"',
    "k.h": "1",
    "pkg/__init__.py": "old = 1",
    "tests/test_a.py": "# a",
    "tests/test_b.py": "# b",
}


@pytest.fixture(scope="module")
def base():
    return replace(probe_base(sys.executable), sites=())


@pytest.fixture
def builder(base, tmp_path):
    """Each call is a new run, which ends the one before."""
    with ExitStack() as held:

        def start(root, sites=()):
            held.close()
            cache, today = held.enter_context(open_cache(tmp_path / "cache")), find_checkout(root)
            on = replace(base, sites=sites)
            return LocalBuilder(today, Repository.around(root), cache, on, [root / "r.json"], False)

        yield start


def commit_in(builder, sha):
    return BuiltCommit(builder, sha, "main", has_named_suites=False)


def texts(folder, pattern):
    return {path.name: path.read_text() for path in folder.glob(pattern)}


def test_a_commit_has_todays_tests_or_its_own_and_always_its_own_code(repo, builder):
    sha = repo.commit(files={f"sub/{name}": text for name, text in PROJECT.items()})
    root = repo.path / "sub"
    (root / "tests/test_new.py").write_text("# new")
    (root / "pkg/__init__.py").write_text("new = 1")
    assert not commit_in(builder(root), sha).has_other_checks
    (root / "tests/test_a.py").write_text("# loosened")
    (root / "tests/test_b.py").unlink()
    commit = commit_in(builder(root), sha)
    assert commit.has_other_checks
    there = commit.with_todays_checks().root
    assert texts(there, "tests/*") == {"test_a.py": "# loosened", "test_new.py": "# new"}
    assert texts(there, "pkg/*") == {"__init__.py": "old = 1"}
    assert texts(commit.with_own_checks().root, "tests/*") == {
        "test_a.py": "# a",
        "test_b.py": "# b",
    }
    assert (there / "built").read_text() == "1"


def test_a_commit_is_built_with_its_own_flags_unless_today_mends_its_build(repo, builder):
    config = 'pytest = "tests"\nbuild = "{}"\nenv.FLAG = "{}"'
    good = repo.commit(files=PROJECT | {"ulpwatch.toml": config.format("echo a$FLAG > built", 1)})
    broken = repo.commit(files={"ulpwatch.toml": config.format("false", 2)})
    repo.commit(files={"ulpwatch.toml": config.format("echo b$FLAG > built", 3)})
    for sha, built in [(good, "a1\n"), (broken, "b2\n")]:
        root = commit_in(builder(repo.path), sha).with_todays_checks().root
        assert (root / "built").read_text() == built


def test_a_shallow_clone_gives_the_commit_with_its_submodule_and_its_tag(repo, builder, tmp_path):
    inner = Repo(tmp_path / "inner")
    inner.commit(files={"inner.h": "old"})
    repo.commit(files=PROJECT)
    local = ("-c", "protocol.file.allow=always")
    repo.git(*local, "submodule", "add", "--quiet", str(inner.path), "inner")
    build = "(git describe --tags; git submodule update --init; cat inner/inner.h) > built"
    sha = repo.commit(files={"ulpwatch.toml": f'pytest = "tests"\nbuild = "{build}"'})
    repo.git("tag", "v1")
    clone = tmp_path / "clone"
    repo.git(*local, "clone", "-q", "--depth=1", "--recursive", repo.path.as_uri(), str(clone))
    (clone / "inner/inner.h").write_text("edited")
    run = builder(clone)
    assert (build_working_tree(run)[0].workspace.source / "built").read_text() == "v1\nedited"
    assert (commit_in(run, sha).with_todays_checks().root / "built").read_text() == "v1\nold"


def test_the_users_own_install_does_not_stand_in_for_the_commit(
    repo, builder, tmp_path, monkeypatch
):
    sha = repo.commit(files=PROJECT | {"lib/helper.py": ""})
    (info := tmp_path / "site/pkg-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: pkg\nVersion: 1\n")
    (info / "RECORD").write_text("pkg.pth,,\n")
    (info / "direct_url.json").write_text('{"dir_info": {"editable": true}}')
    (info.parent / "pkg.pth").write_text(str(repo.path))
    monkeypatch.setenv("PYTHONPATH", str(repo.path / "lib"))
    commit = commit_in(builder(repo.path, (str(info.parent),)), sha)
    there = commit.with_todays_checks()
    code = "from importlib.util import find_spec as f; print(f('pkg'), f('helper').origin)"
    found = subprocess.check_output([there.python, "-Pc", code], env=there.config.env, text=True)
    assert found.split() == ["None", str(there.root / "lib/helper.py")]
    loaded = Report(modules={"pkg": str(info.parent / "pkg"), "sister": str(repo.path / "sister")})
    [sentence] = commit.build.shadowed(loaded)
    assert sentence.startswith("in main, pkg was loaded from")
    assert commit.build.from_the_working_tree(loaded) == ["sister"]


def test_the_working_tree_is_built_again_as_far_as_an_edit_needs(repo, builder):
    repo.commit(files=PROJECT)

    def built_after(files):
        for name, text in files.items():
            (repo.path / name).parent.mkdir(exist_ok=True)
            (repo.path / name).write_text(text)
        return (build_working_tree(builder(repo.path))[0].workspace.source / "built").read_text()

    assert built_after({}) == "1"
    assert built_after({"tests/test_a.py": "#", "r.json": "{}", "build/stale.o": ""}) == "1"
    assert built_after({"pkg/untracked.py": ""}) == "11"
    assert built_after({"k.h": "2"}) == "2"
    assert built_after({"pkg/untracked.py": "#"}) == "22"
    (repo.path / "pkg/untracked.py").unlink()
    assert built_after({}) == "2"


def test_a_build_that_did_not_finish_is_not_used(repo, builder, tmp_path):
    build = f"echo half >> built; echo 'k.h:1: error: no'; seq 50; test -e {tmp_path}/go"
    sha = repo.commit(files=PROJECT | {"ulpwatch.toml": f'pytest = "tests"\nbuild = "{build}"'})
    with pytest.raises(BuildError, match=r"(?s)main could not be built.*\nk.h:1: error: no\n\[…\]"):
        commit_in(builder(repo.path), sha)
    (tmp_path / "go").touch()
    root = commit_in(builder(repo.path), sha).with_todays_checks().root
    assert (root / "built").read_text() == "half\n"


def test_runs_take_turns_at_an_entry_and_drop_only_what_none_uses(tmp_path, monkeypatch):
    monkeypatch.setenv("ULPWATCH_CACHE_SIZE", "0")
    (users := tmp_path / "builds/the-users").mkdir(parents=True)
    (users / "file").write_text("x")
    seen = []

    def second_run():
        with open_cache(tmp_path) as cache:
            seen.extend(os.listdir(cache.entry("working", 1)))  # noqa: PTH208

    with open_cache(tmp_path) as first:
        (used := first.entry("working", 1) / "half").write_text("x")
        with open_cache(tmp_path) as other:
            (unused := other.entry("working", 2) / "file").write_text("x")
        assert (used.exists(), unused.exists()) == (True, True)
        (waiting := threading.Thread(target=second_run)).start()
        waiting.join(0.1)
        used.rename(used.with_name("whole"))
    waiting.join()
    assert (seen, unused.exists(), (users / "file").exists()) == (["whole"], False, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--against", "mian"], "not a folder, a branch, a tag or a commit"),
        (["--against=--all"], "not a folder, a branch, a tag or a commit"),
        (["--against", "theirs"], "did you mean origin/theirs?"),
        (["--against", "pkg"], "pkg could not be built"),  # The folder has no config.
        (["--against", "other"], "other is taken as the folder"),
        (["--against", "tests"], "it is a folder of this project"),
        (["--against", "first"], "first has no folder sub"),
    ],
)
def test_what_a_name_stands_for(repo, tmp_path, monkeypatch, capsys, flags, cause):
    repo.git("tag", "first", repo.commit())
    files = PROJECT | {"other/ulpwatch.toml": 'pytest = "tests"'}
    files["ulpwatch.toml"] = 'pytest = "tests"\nbuild = "test -e untracked"'
    repo.commit(files={f"sub/{name}": text for name, text in files.items()})
    for ref in ("remotes/origin/theirs", "heads/pkg", "heads/other"):
        repo.git("update-ref", f"refs/{ref}", "HEAD")
    (repo.path / "sub/untracked").touch()
    monkeypatch.chdir(repo.path / "sub")
    assert main(["check", *flags, f"--cache-dir={tmp_path}"]) == 2
    assert cause in "".join(capsys.readouterr())
