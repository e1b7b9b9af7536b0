"""Which changes a commit must be run for, and running an old one with newer suites."""

import pytest

from support.repos import Repo
from ulpwatch.project.config import Config, load_config
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_worker.builds.overlay import overlay_suites
from ulpwatch_worker.builds.reuse import reason_to_run
from ulpwatch_worker.errors import CommitFault

FILES = dict.fromkeys(["csrc/deep/a.cpp", "setup.py", "numerics/check_a.py", "README.md"], "old")


def why_run(repo, old, paths=("csrc/**", "setup.py"), suites="numerics/check_*.py"):
    mirror = Mirror(repo.path / ".git", "")
    return reason_to_run(mirror, old, repo.git("rev-parse", "HEAD"), Config((suites,), paths=paths))


@pytest.mark.parametrize(
    ("change", "options", "why"),
    [
        ({"README.md": "new", "docs/setup.py": ""}, {}, None),
        ({"csrc/deep/a.cpp": "new"}, {}, "csrc/deep/a.cpp has changed"),
        ({"csrc/deep/a.cpp": "new"}, {"paths": ("csrc",)}, "csrc/deep/a.cpp has changed"),
        ({"csrc/deep/a.cpp": "new"}, {"paths": ("./csrc/*",)}, "nothing matches './csrc/*'"),
        ({"csrc/b.cpp": ""}, {}, "csrc/b.cpp has changed"),
        ({"numerics/check_a.py": None}, {}, "numerics/check_a.py has changed"),
        ({"numerics/_helper.py": ""}, {}, "numerics/_helper.py has changed"),
        ({"numerics/_helper.py": ""}, {"suites": "numerics"}, "numerics/_helper.py has changed"),
        ({"helper.py": ""}, {"suites": "suite.py"}, "helper.py has changed"),
        ({"ulpwatch.toml": ""}, {}, "ulpwatch.toml has changed"),
        ({"README.md": "new"}, {"paths": ("crsc/**",)}, "nothing matches 'crsc/**'"),
    ],
)
def test_results_are_reused_only_when_nothing_that_they_rest_on_changed(repo, change, options, why):
    old = repo.commit(files=FILES)
    repo.commit(files=change)
    found = why_run(repo, old, **options)
    assert found is None if why is None else found.startswith(why)


@pytest.mark.parametrize(
    ("file", "is_watched"),
    [("specs/ops.py", True), ("conftest.py", True), ("testing/a.py", True), ("README.md", False)],
)
def test_results_rest_on_the_pytest_tests_and_their_helpers(repo, file, is_watched):
    old, new = repo.commit(files=FILES), repo.commit(files={file: "new"})
    config = Config(paths=("csrc/**",), pytest=("specs/", "-k", "not (slow or :gpu)"))
    found = reason_to_run(Mirror(repo.path / ".git", ""), old, new, config)
    assert found == (f"{file} has changed" if is_watched else None)


def test_a_submodule_or_a_link_may_hide_a_change(repo):
    old = repo.commit(files=FILES)
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{old},cutlass")
    repo.git("commit", "--quiet", "-m", "Add a submodule")
    assert why_run(repo, old) == "a submodule has changed"
    (repo.path / "csrc/link").symlink_to("../README.md")
    old = repo.commit()
    repo.commit(files={"README.md": "new"})
    assert "symbolic link" in why_run(repo, old)


def test_newer_suites_come_with_their_helpers_and_leave_the_old_kernels_alone(repo, tmp_path):
    names = ["numerics/_helper.py", "ops/__init__.py", "ops/check.py", "pyproject.toml"]
    repo.commit(files=dict.fromkeys([*names, "numerics/gone.py"], "old"))
    config = '[tool.ulpwatch]\nsuites = ["numerics", "ops/check.py"]'
    newer = Repo(tmp_path / "newer")
    newer.commit(files=dict.fromkeys([*names, "numerics/a.py"], "new") | {"pyproject.toml": config})
    overlay_suites(newer.path, repo.path, newer.path)
    assert [(repo.path / name).read_text() for name in names] == ["new", "old", "new", "old"]
    assert not (repo.path / "numerics/gone.py").exists()
    assert load_config(repo.path).suites == ("numerics", "ops/check.py")

    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/ops").symlink_to(tmp_path)
    with pytest.raises(CommitFault, match="leads out of the repository"):
        overlay_suites(newer.path, tmp_path / "linked", newer.path)
    with pytest.raises(CommitFault, match="the suites come from has none"):
        overlay_suites(tmp_path, repo.path, tmp_path)
