"""The build's settings, and the CUDA build, which needs nvcc but no GPU."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode

import ulpwatch_kernels
from kernels.child import HERE, ROOT, passing_tests, run

HOT_KERNELS = ("visit_bags", "short_runs", "long_runs", "update_runs", "gather", "scatter", "scan")


def install(tmp_path, **env):
    """Builds a copy of the sources into `tmp_path / "site"`, and returns the log."""
    source = tmp_path / "source"
    shutil.copytree(ROOT / "kernels", source, ignore=shutil.ignore_patterns("*.egg-info"))
    options = [
        "-v",
        "--no-build-isolation",
        "--no-deps",
        "--no-index",
        "--target",
        tmp_path / "site",
    ]
    return run([sys.executable, "-m", "pip", "install", *options, source], **env)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc on PATH")
def test_cuda_compiles_and_links_without_spills(tmp_path):
    log = install(
        tmp_path, ULPWATCH_KERNELS_CUDA="1", TORCH_CUDA_ARCH_LIST="8.0", NVCCFLAGS="-Xptxas=-v"
    )
    reports = re.findall(
        r"Compiling entry function '(_ZN8ulpwatch\w+)' for '(\w+)'.*?"
        r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads",
        log,
        re.DOTALL,
    )
    for kernel in HOT_KERNELS:
        assert any(kernel in name for name, *_ in reports)
    assert [report for report in reports if any(map(int, report[2:]))] == []

    # The link allows no undefined symbol, and the result must still work beside this torch.
    site = str(tmp_path / "site")
    where = "import ulpwatch_kernels; print(ulpwatch_kernels.__file__)"
    assert site in run([sys.executable, "-c", where], PYTHONPATH=site)
    assert passing_tests(HERE / "ops/test_cumsum.py", PYTHONPATH=site) > 10


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"ULPWATCH_KERNELS_CUDA": "yes"}, "must be auto, 0 or 1, not 'yes'"),
        ({"ULPWATCH_KERNELS_CUDA": "1", "CUDA_HOME": os.devnull}, "is 1 but there is no nvcc"),
        ({"ULPWATCH_KERNELS_CUDA": "0", "CXX": "no-such-compiler"}, "there is no C\\+\\+ compiler"),
    ],
)
def test_a_build_that_cannot_be_made_says_why(tmp_path, env, message):
    with pytest.raises(AssertionError, match=message):
        install(tmp_path, **env)


def test_a_build_without_cuda_refuses_a_cuda_tensor():
    if b".nv_fatbin" in Path(ulpwatch_kernels.__file__).with_name("_C.so").read_bytes():
        pytest.skip("the installed build has CUDA")
    with FakeTensorMode():
        x = torch.empty(3, dtype=torch.int64, device="cuda")
    cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    with pytest.raises(RuntimeError, match=r"built without CUDA.*ULPWATCH_KERNELS_CUDA=1"):
        torch.ops.ulpwatch_kernels.complete_cumsum.default.redispatch(cuda, x)


def test_the_gpu_script_says_when_there_is_no_gpu():
    with pytest.raises(AssertionError, match="sees no GPU"):
        run(["make", "test-gpu", f"PYTHON={sys.executable}", "ARGS="], CUDA_VISIBLE_DEVICES="")
