"""Edits a real package in each way that a commit can, and compares with a full run."""

import subprocess
from contextlib import chdir

import pytest

from ulpwatch.project.discovery import find_checkout
from ulpwatch.project.selection import Selection
from ulpwatch.runner.session import run_session
from ulpwatch.runner.supervisor import Options

FILES = {
    "ulpwatch.toml": 'build = []\nexplore = "off"\npytest = ["tests"]\n',
    "README.md": "A package.",
    "Makefile": "pkg/libnative.so: native.c Makefile\n\tcc -shared -DFLAG=1.21 -o $@ native.c\n",
    "native.c": """
#include <stdio.h>
double flag(void) { return FLAG; }
double from_file(void) { double x; fscanf(fopen("native.txt", "r"), "%lf", &x); return x; }
""",
    "native.txt": "1.22",
    "lazy.c": '#include "lazy.h"\ndouble header(void) { return HEADER; }\n',
    "lazy.h": "#define HEADER 1.23\n",
    "data.json": "1.01",
    "script.py": "print(1.02)",
    "pkg/__init__.py": "from . import patcher\nfrom .ops import *\nfrom .new import old as moved\n",
    "pkg/new.py": "def old(): return 1.0\ndef new(): return 2.0\n",
    "pkg/constants.py": "SCALE = 1.03\nCOMPUTED_1 = 1.04\n",
    "pkg/by_name.py": "VALUE = 1.15\n",
    "pkg/target.py": "def patched(): return 1.0\n",
    "pkg/patcher.py": "from . import target\ntarget.patched = lambda: 1.24\n",
    "pkg/late.py": "from . import target\ntarget.patched = lambda: 3.0\n",
    "pkg/lazy.py": """
from . import target
def _at_import(): target.set_lazily = 1.27
def only_called(): return 1.14
_at_import()
""",
    "pkg/ops.py": """
import ctypes, functools, importlib, json, subprocess, sys, tempfile, threading
import torch
from . import by_name, constants, target

_native, _registry, _memo = ctypes.CDLL("pkg/libnative.so"), {}, {}
_native.flag.restype = _native.from_file.restype = ctypes.c_double

def times(factor):
    return lambda function: lambda: function() * factor

def register(function):
    _registry[function.__name__] = function

def _build(): return 1.05
def _for_a_fixture(): return 1.06
def _on_a_thread(found): found.append(1.07)
def _scripted(x: float) -> float: return x * 1.08

@register
def _registered(): return 1.09

@register
def _registered_for_a_fixture(): return 1.10

@functools.cache
def _loaded():
    with open("data.json") as file:
        return json.load(file)

library = torch.library.Library("pkg", "DEF")
library.define("op(Tensor x) -> Tensor")

@torch.library.register_fake("pkg::op")
def _(x): return x.new_empty(int(1.11 * 100))

def untouched(): return 1.0
def body(): return 1.12
def constant(): return constants.SCALE
def computed_name(): return getattr(constants, "COMPUTED_" + "1")
def default(scale=1.13): return scale
def data_file(): return _loaded()
def by_registry(name="_registered"): return _registry[name]()
def fake(): return torch.ops.pkg.op(torch.empty(1, device="meta")).numel()
def scripted(): return torch.jit.script(_scripted)(1.0)
def child(): return float(subprocess.check_output([sys.executable, "-S", "script.py"]))
def flag(): return _native.flag()
def native_file(): return _native.from_file()
def imports_late(): return 1.0  # late
def patched(): return target.patched()
def looked_up(): return importlib.import_module('pkg.' + 'by_name').VALUE
def imports_lazily(): from . import lazy; return lazy.only_called()
def set_lazily(): return vars(sys.modules['pkg.target'])['set_lazily']

def memo():
    if not _memo:
        _memo[0] = _build()
    return _memo[0]

def thread():
    (worker := threading.Thread(target=_on_a_thread, args=[found := []])).start()
    worker.join()
    return found[0]

@times(1.25)
def decorated(): return 1.0

def header():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", "-shared", "-o", f"{folder}/lazy.so", "lazy.c"], check=True)
        (function := ctypes.CDLL(f"{folder}/lazy.so").header).restype = ctypes.c_double
    return function()
""",
    "tests/conftest.py": """
import pkg, pytest

@pytest.fixture(scope="session")
def shared(): return pkg.by_registry("_registered_for_a_fixture")

@pytest.fixture
def of_conftest(): return 1.26
""",
}
OPS = [
    *("untouched", "body", "constant", "computed_name", "default", "data_file", "by_registry"),
    *("fake", "scripted", "child", "flag", "native_file", "imports_late", "patched", "memo"),
    *("thread", "decorated", "header", "moved", "imports_lazily", "set_lazily", "looked_up"),
]
FILES["tests/test_ops.py"] = """
import pkg, torch

def near(x): torch.testing.assert_close(torch.tensor(float(x)), torch.tensor(0.5), atol=1e3, rtol=0)
def test_fixture(shared): near(shared)
def test_fixture_again(shared): near(shared)
def test_conftest(of_conftest): near(of_conftest)
""" + "".join(
    f"def test_{op}{again}(): near(pkg.{op}())\n" for op in OPS for again in ("", "_again")
)

#: Each of these changes just the two tests of one op, and they are made together.
NARROW = {
    "data_file": "1.01",
    "child": "1.02",
    "constant": "1.03",
    "computed_name": "1.04",
    "memo": "1.05",
    "thread": "1.07",
    "scripted": "1.08",
    "by_registry": "1.09",
    "fixture": "1.10",
    "fake": "1.11",
    "body": "1.12",
    "default": "1.13",
    "looked_up": "1.15",
    "imports_lazily": "1.14",
}
#: Each of these makes everything run, with the reason given, and changes the tests of one op.
WIDE = {
    "flag": ("1.21", "9.21", "pkg/libnative.so changed"),
    "native_file": ("1.22", "9.22", "native.txt changed"),
    "header": ("1.23", "9.23", "the C++ or CUDA source changed"),
    "patched": ("1.24", "9.24", "what pkg/patcher.py does as it is imported"),
    "decorated": ("1.25", "9.25", "what pkg/ops.py does as it is imported"),
    "set_lazily": ("1.27", "9.27", "pkg/lazy.py::_at_import changed"),
    "conftest": ("1.26", "9.26", "tests/conftest.py changed"),
}


class Project:
    """Its edits add up, and each run carries over from the one before."""

    def __init__(self, root):
        self.root, self.files, self.report = root, {}, None
        self._write(FILES)
        self.report = self.run(None)

    def edit(self, edits):
        """The tests whose figures it changes, and those that run."""
        files = dict(self.files)
        for old, new in edits.items():
            assert sum(text.count(old) for text in files.values()) == 1, old
            files = {name: text.replace(old, new) for name, text in files.items()}
        self._write(files)
        before, self.report = figures(self.report), self.run(self.report)
        if any(result.carried for result in self.report.results):
            assert figures(self.report) == figures(self.run(None))
        changed = {name for name, one in figures(self.report).items() if one != before[name]}
        return changed, {short(one) for one in self.report.results if not one.carried}

    def run(self, earlier):
        options = Options("cpu", timeout=120, memory_limit=4 << 30)
        report = run_session(find_checkout(self.root), Selection(), options, earlier=earlier)
        assert not report.errors
        assert {one.status for one in report.results} == {"pass"}
        return report

    def _write(self, files):
        for name, text in files.items() - self.files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        self.files = files
        with chdir(self.root):
            subprocess.run(["make", "--silent"], check=True, capture_output=True)


def short(result):
    return result.case.partition("::test_")[2]


def figures(report):
    return {short(one): one.outputs for one in report.results}


def both(*ops):
    return {op + again for op in ops for again in ("", "_again")}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # An edit keeps its file's size and second.
        yield Project(tmp_path_factory.mktemp("package"))


def test_just_the_tests_that_an_edit_changes_run(project):
    edits = {number: f"9{number[1:]}" for number in NARROW.values()}
    edits |= {"old as moved": "new as moved", "A package": "The package"}
    edits |= {"def untouched(): return 1.0": "def untouched():\n  'One.'\n  return 1.0  # One."}
    changed, ran = project.edit(edits)
    assert changed == both(*NARROW, "moved")
    assert ran == changed


@pytest.mark.parametrize("op", WIDE)
def test_everything_runs_after_an_edit_that_any_test_may_feel(project, op):
    old, new, why = WIDE[op]
    changed, ran = project.edit({old: new})
    assert op in changed
    assert ran == set(figures(project.report))
    assert why in project.report.not_carried


def test_everything_runs_if_a_changed_function_imports_a_module_that_patches_another(project):
    changed, _ = project.edit({"return 1.0  # late": "from . import late; return 1.0"})
    assert changed == both("patched")
    assert project.report.not_carried == "pkg/late.py is now imported"
