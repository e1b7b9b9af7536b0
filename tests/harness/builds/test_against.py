"""`--against` and `--with` as a user runs them."""

import shutil
import subprocess
import sys
import zipfile
from textwrap import dedent

import pytest

from support.harness import ulpwatch, write_suite
from support.repos import Repo
from ulpwatch.builds.base_environment import probe_base
from ulpwatch.builds.venv import Venv
from ulpwatch.builds.workspace import Workspace

KERNEL = """
    #include <Python.h>

    static PyObject* total(PyObject*, PyObject* values) {
      double sum = 0;
      for (Py_ssize_t i = 0; i < PyList_Size(values); ++i)
        sum += PyFloat_AsDouble(PyList_GetItem(values, i));
      return PyFloat_FromDouble(sum);
    }
    static PyMethodDef methods[] = {{"total", total, METH_O}, {}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};
    PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
"""
PACKAGE = {
    "total.cpp": KERNEL,
    "tiny/__init__.py": "from tiny._C import total",
    "setup.py": """
        from setuptools import Extension, setup
        setup(name="tiny", packages=["tiny"], ext_modules=[Extension("tiny._C", ["total.cpp"])])
    """,
}
CONFIG = """
    suites = "numerics/suite.py"
    modes = "eager"
    explore = "off"
    build = "pip install --no-build-isolation --no-index ."
"""
SUITE = """
    import tiny

    @check()
    def total():
        op = lambda x: torch.tensor([tiny.total(row) for row in x.tolist()])
        return Case(op, lambda x: x.sum(1), args=(torch.rand(16, 4096),))

    @check()
    def untouched():
        return Case(lambda x: x * 2, lambda x: x + x, args=(torch.rand(4),))
"""


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def edited_kernel(tmp_path_factory):
    """Main has no config. The kernel's sum is then kept in float32, and nothing is committed."""
    folder = tmp_path_factory.mktemp("against")
    repo = Repo(folder / "repo")
    repo.commit(files=PACKAGE)
    (repo.path / "total.cpp").write_text(KERNEL.replace("double sum", "float sum"))
    (repo.path / "ulpwatch.toml").write_text(CONFIG)
    write_suite(repo.path / "numerics/suite.py", SUITE)
    before, env = files_of(repo.path), {"XDG_CACHE_HOME": str(folder)}
    flags = ("check", "--against", "main", "--summary", folder / "summary.md")
    first = ulpwatch(repo.path, *flags, to=folder / "first.json", env=env)
    is_unchanged = files_of(repo.path) == before
    (repo.path / "tiny/__init__.py").write_text("from tiny._C import total  # The same.")
    (repo.path / "total.cpp").write_text(dedent(KERNEL))
    second = ulpwatch(repo.path, *flags, to=folder / "second.json", env=env)
    return first, second, is_unchanged, folder


def test_an_uncommitted_edit_to_a_kernel_is_built_and_blamed(edited_kernel):
    first, _, is_unchanged, _ = edited_kernel
    assert (first.code, is_unchanged) == (1, True)
    assert (first["total"].change, first["untouched"].change) == ("regressed", "same")
    assert "1 of 2 results has other bits than the baseline:\n  total eager" in first.out
    assert "The baseline is main (" in first.out
    (rerun,) = (line for line in first.out.splitlines() if "rerun: " in line)
    assert rerun.endswith(" --against=main")
    sides = [line.partition(": [")[0] for line in first.err.splitlines() if ": [" in line]
    assert sides == ["main", "main", "working tree", "working tree"]


def test_the_second_call_neither_builds_nor_runs_the_baseline(edited_kernel):
    _, second, _, folder = edited_kernel
    of_main = [line for line in second.err.splitlines() if line.startswith("main")]
    assert of_main == ["main: using the 2 results that were kept"]
    assert (second.code, second["total"].change) == (0, "same")
    assert second["untouched"].carried or not shutil.which("ccache")
    assert "bits were compared (2) has the baseline's" in (folder / "summary.md").read_text()
    assert len(list(folder.glob("ulpwatch/builds/*"))) == 2


LIBRARY = """
import time

def exp(x):
    return x.exp() * (1 + {error})

def wait(x):
    until = time.perf_counter() + {seconds}
    while time.perf_counter() < until:
        pass
    return x + 1
"""
OF_THE_LIBRARY = """
    import standin

    @check()
    def exp():
        return Case(standin.exp, torch.exp, args=(torch.rand(4096),))

    @benchmark()
    def wait():
        return Case(standin.wait, lambda x: x + 1, args=(torch.ones(3),))
"""


def wheel(folder, version, **values):
    info = f"standin-{version}.dist-info"
    with zipfile.ZipFile(path := folder / f"standin-{version}-py3-none-any.whl", "w") as file:
        file.writestr("standin.py", LIBRARY.format(**values))
        file.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: standin\nVersion: {version}\n"
        )
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        file.writestr(f"{info}/RECORD", "standin.py,,\n")
    return path


def test_an_upgrade_is_blamed_for_its_slowdown_and_its_loss(repo, tmp_path):
    (tmp_path / "mine").mkdir()
    users = Venv(Workspace(tmp_path / "mine"), probe_base(sys.executable))
    users.create(set(), subprocess.check_call)
    zipfile.ZipFile(wheel(tmp_path, "1.0", error=0, seconds=0.001)).extractall(users.site)
    wheel(tmp_path, "2.0", error=2.4e-7, seconds=0.003)
    config = CONFIG.partition("build")[0] + "build = []"
    write_suite(repo.path / "numerics/suite.py", OF_THE_LIBRARY)
    repo.commit(files={"ulpwatch.toml": config})
    before = files_of(users.site)
    ran = ulpwatch(
        repo.path,
        *("check", "--with-benchmarks", "--against", "HEAD", "--with", "standin==2.0"),
        *("--cache-dir", tmp_path / "cache"),
        to=tmp_path / "r.json",
        env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"},
        python=users.python,
    )
    assert (ran.code, "warning" in ran.err) == (1, False)
    assert [cause.kind for cause in ran["exp"].causes] == ["accuracy"]
    assert list(ran["wait"].losses) == ["speed"]
    assert ran["wait"].timings["forward"].paired.rounds >= 8
    assert "which has standin 1.0 in place of 2.0" in ran.out
    assert files_of(users.site) == before
