"""A fault of the machine, the network or the installation is never a commit's."""

import venv

import pytest

from support.fleet import SMALL_PROJECT
from support.reports import measured, report
from support.repos import Repo
from support.services import free_port
from support.workers import work
from ulpwatch_service.queue import database_queue
from ulpwatch_service.settings import Settings
from ulpwatch_worker.machine.devices import set_up_worker
from ulpwatch_worker.machine.facts import describe_base

pytestmark = pytest.mark.only_on("sqlite")


@pytest.fixture(autouse=True)
def baseline(site):
    """After it, a commit that fails becomes a regression's culprit."""
    site.base_digest = describe_base(set_up_worker(Settings(device="cpu", sandbox="off"))).digest
    site.judge(report(measured()))


def run(site, files):
    id = site.post(site.repo.commit(files=files))
    work(site)
    return site.run(id)


def building(command):
    return {"ulpwatch.toml": f"suites = 'x.py'\nbuild = '''{command}'''"}


def assert_is_an_error(site, run, cause):
    assert (run["verdict"], site.regressions()) == ("error", []), run["reason"]
    assert run["reason"].startswith("Gave up after 3 attempts") and cause in run["reason"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("git clone http://127.0.0.1:{port}/cutlass.git", "network failed: fatal: unable"),
        ("PATH=/nowhere; g++ a.cpp", "g++: not found"),
        ("kill -KILL $$", "may lack memory"),
    ],
    ids=["network", "compiler", "killed"],
)
def test_a_build_that_the_machine_lets_down_is_retried_and_ends_as_an_error(site, command, cause):
    assert_is_an_error(site, run(site, building(command.format(port=free_port()))), cause)


def test_a_compilers_error_is_the_commits_even_after_a_failed_download(site):
    command = f"git clone http://127.0.0.1:{free_port()}/x.git || g++ a.cpp"
    broken = run(site, building(command) | {"a.cpp": "int x = y;"})
    assert [regression["first_bad"] for regression in site.regressions()] == [broken["commit"]]


SUITE = """
    import os, subprocess, torch
    from ulpwatch import Case, check

    def fill_the_disk(x):
        open("/dev/full", "wb", buffering=0).write(b"x")

    def fill_the_disk_once(x):
        if not os.path.exists("filled"):
            fill_the_disk(open("filled", "w"))
        return -x

    OPS = {
        "right": torch.neg,
        "hipcc": lambda x: subprocess.run(["/nowhere/hipcc"]),
        "always": fill_the_disk,
        "once": fill_the_disk_once,
    }

    @check(op=NAMES)
    def negate(op):
        return Case(OPS[op], torch.neg, args=(torch.ones(3),))
"""


def test_a_case_that_meets_a_full_disk_once_does_not_fail_its_commit(site, monkeypatch):
    monkeypatch.setattr(database_queue, "MAX_ATTEMPTS", 1)  # Each imports torch.
    ended = run(site, SMALL_PROJECT | {"suite.py": SUITE.replace("NAMES", "['once']")})
    assert (ended["verdict"], "No space left on device" in ended["reason"]) == ("error", True)


def test_a_case_that_always_speaks_of_the_machine_costs_only_its_own_result(site, tmp_path):
    repo, names = Repo(tmp_path / "other"), "['right', 'hipcc', 'always']"
    repo.commit(files=SMALL_PROJECT | {"suite.py": SUITE.replace("NAMES", names)})
    site.register(repo, "other")
    id = site.post("main", "other")
    work(site)
    statuses = {result["params"]["op"]: result["status"] for result in site.results(id)}
    assert statuses == {"right": "pass", "hipcc": "fail", "always": "fail"}
    assert (site.run(id)["verdict"], "start again" in site.log(id)) == ("fail", False)


def test_a_base_whose_torch_does_not_import_is_no_commits_fault(site, tmp_path):
    venv.create(base := tmp_path / "base", symlinks=True)
    [packages] = base.glob("lib/*/site-packages")
    (packages / "pip.py").touch()
    (packages / "torch").mkdir()
    (packages / "torch/__init__.py").write_text("raise ImportError('libtorch.so is cut short')")
    id = site.post(site.repo.commit(files=SMALL_PROJECT))
    work(site, python=str(base / "bin/python"))
    assert_is_an_error(site, site.run(id), "libtorch.so is cut short")


def test_a_submodules_host_is_to_blame_unless_the_commit_names_what_is_not_there(site, tmp_path):
    def with_a_submodule(url, sha):
        (site.repo.path / "lib").mkdir(exist_ok=True)
        site.repo.git("update-index", "--add", "--cacheinfo", f"160000,{sha},lib")
        modules = f'[submodule "lib"]\npath = lib\nurl = {url}\n'
        return run(site, {".gitmodules": modules, "ulpwatch.toml": "suites='x'\nsubmodules=true"})

    sha = (library := Repo(tmp_path / "library")).commit()
    down = with_a_submodule(f"http://127.0.0.1:{free_port()}/lib.git", sha)
    assert_is_an_error(site, down, "could not get the submodules: fatal: unable to access")
    assert with_a_submodule(library.path, "1" * 40)["verdict"] == "fail"


def test_the_log_says_when_git_lfs_left_pointers(site, monkeypatch):
    for name in ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"):  # They would set it up.
        monkeypatch.setenv(name, "/dev/null")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    files = {".gitattributes": "*.pt filter=lfs", "weights.pt": pointer, "small.pt": "itself"}
    assert "only a pointer was checked out for weights.pt. " in site.log(run(site, files)["id"])
