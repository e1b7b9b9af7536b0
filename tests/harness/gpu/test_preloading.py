"""Engines are forked with Dynamo loaded, unless loading it starts a stand-in for CUDA's driver."""

import subprocess

import pytest

from support.harness import ulpwatch, write_suite
from support.requirements import require

DRIVER = """
static int started;
int cuInit(int flags) { started = 1; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return started ? 0 : 3; }
"""
ON_IMPORT = """
import ctypes, os, sys

class Finder:
    def find_spec(self, name, *_):
        if name == "torch._dynamo":
            sys.importer = os.getpid()
            driver = ctypes.CDLL({driver!r})
            if {starts}:
                driver.cuInit(0)

sys.meta_path.insert(0, Finder())
"""
SUITE = """
    import os, sys, torch._dynamo
    PRELOADED = sys.importer != os.getpid()

    @check(preloaded=PRELOADED)
    def case(preloaded):
        return Case(torch.neg, torch.neg, (torch.ones(3),))
"""


@pytest.mark.parametrize("starts", [False, True])
def test_nothing_is_preloaded_that_starts_cuda(tmp_path, starts):
    driver = tmp_path / "libcuda.so.1"
    build = [
        require("cc"),
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        "-xc",
        "-",
        "-o",
        driver,
    ]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    (tmp_path / "sitecustomize.py").write_text(ON_IMPORT.format(driver=str(driver), starts=starts))
    write_suite(tmp_path / "s.py", SUITE)
    config = f'suites = "s.py"\nmodes = "export"\nenv = {{ PYTHONPATH = "{tmp_path}" }}'
    (tmp_path / "ulpwatch.toml").write_text(config)
    [result] = ulpwatch(tmp_path, "check", "--explore=off", to=tmp_path / "r").report.results
    assert (result.status, result.params) == ("pass", {"preloaded": not starts})
