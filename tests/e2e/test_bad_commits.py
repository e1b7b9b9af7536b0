"""Commits that cannot be checked fail, with the cause on their page."""

import html
import importlib.metadata

import pytest

from support import toy
from support.repos import Repo
from support.server import running_server

NO_BUILD = toy.CONFIG + "build = []\n"
NEEDS_ANOTHER_DEVICE = """
    import torch
    from ulpwatch import Case, check

    @check()
    def needs_a_gpu():
        return Case(torch.neg, torch.neg, args=(torch.ones(3),), device="cuda")
"""
# `iniconfig` is in the base environment, because pytest needs it.
USES_INICONFIG = """
    import iniconfig, torch
    from ulpwatch import Case, check

    @check()
    def negate():
        return Case(torch.neg, torch.neg, args=(torch.ones(3),))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    variables = {"ULPWATCH_DEVICE": "cpu", "DEPLOY_KEY": "planted-secret"}
    with running_server(tmp_path_factory.mktemp("server") / "data", **variables) as server:
        yield server


def run_files(server, repo, files):
    name = repo.path.parent.name
    repo.commit(files=files)
    server.register(repo, name)
    return server.finished(server.post("main", name))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"ulpwatch.toml": None}, "there is no ulpwatch.toml"),
        ({"ulpwatch.toml": "suites = ["}, "not valid TOML"),
        ({"ulpwatch.toml": toy.CONFIG + "biuld = []"}, "did you mean 'build'"),
        ({"ulpwatch.toml": toy.CONFIG + 'build = ["echo no $((6*7)); exit 3"]'}, "no 42"),
        ({"numerics/suite.py": "import absent_module"}, "absent_module"),
        ({"numerics/suite.py": ""}, "no check"),
        ({"numerics/suite.py": NEEDS_ANOTHER_DEVICE}, "nothing could run"),
    ],
    ids=["no-config", "toml", "key", "build", "import", "empty", "nothing-runs"],
)
def test_the_run_fails_with_its_cause(server, repo, files, cause):
    repo.commit(files=toy.project("build = []"))
    run = run_files(server, repo, files)
    assert run["verdict"] == "fail"
    above_the_log, log = html.unescape(server.http.get(run["url"]).text).split('id="log"')
    assert cause in above_the_log
    assert f"Checking out {run['commit']}" in log


def test_the_bases_copy_never_stands_in_for_the_commits(server, repo):
    files = {"python/iniconfig/__init__.py": "", "numerics/suite.py": USES_INICONFIG}
    files["pyproject.toml"] = '[project]\nname = "iniconfig"'
    run = run_files(server, repo, files | {"ulpwatch.toml": NO_BUILD})
    assert run["verdict"] == "fail"
    assert run["reason"].startswith("iniconfig was loaded from")
    assert server.results(run["id"]) == []


def test_a_build_installs_over_the_base_without_touching_it_or_seeing_secrets(server, repo):
    version = importlib.metadata.version("iniconfig")
    show = "python -c 'import iniconfig; print(iniconfig.WHOSE)'"
    build = f'build = ["pip install --no-build-isolation .", "cd /; {show}", "env; false"]\n'
    setup = (
        'import setuptools as s; s.setup(name="iniconfig", version="99", packages=["iniconfig"])'
    )
    files = {"iniconfig/__init__.py": "WHOSE = 'from the commit'", "setup.py": setup}
    config = toy.CONFIG + build + 'env = { FROM_CONFIG = "yes" }'
    log = server.log(run_files(server, repo, files | {"ulpwatch.toml": config})["id"])
    assert "from the commit\n" in log
    assert "FROM_CONFIG=yes" in log
    assert "planted-secret" not in log and "ULPWATCH_" not in log
    assert importlib.metadata.version("iniconfig") == version


def test_submodules_are_checked_out_when_asked_for(server, repo, tmp_path):
    Repo(tmp_path / "library").commit(files={"header.h": "from the submodule"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", "../library", "lib")
    config = toy.CONFIG + 'submodules = true\nbuild = ["cat lib/header.h; false"]'
    assert "from the submodule" in server.log(
        run_files(server, repo, {"ulpwatch.toml": config})["id"]
    )


def test_a_shallow_clone_can_be_checked_out(server, repo, tmp_path):
    repo.commit()
    repo.commit(files={"ulpwatch.toml": toy.CONFIG + 'build = ["exit 7"]'})
    repo.git("clone", "--quiet", "--depth=1", f"file://{repo.path}", str(tmp_path / "shallow"))
    repo.path = tmp_path / "shallow"
    assert "exited with status 7" in run_files(server, repo, {})["reason"]
