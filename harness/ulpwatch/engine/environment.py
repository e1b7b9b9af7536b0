"""Chooses the device, and describes what results depend on besides the commit."""

from __future__ import annotations

import ctypes
import importlib.metadata
import os
import platform
import shlex
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

#: Engines that are forked from one process run one checkout's code, and so may share graphs.
_GRAPH_CACHE_TAG = uuid.uuid4().hex
_OMP_PAUSE_SOFT = 1
#: From <malloc.h>, and the most that glibc raises the second to by itself.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _MOST_FROM_THE_HEAP = -1, -3, 2**25


def choose_device(wanted: str) -> torch.device:
    """Raises ValueError for a device that is not there. It never falls back to the CPU."""
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(wanted)
    except RuntimeError:
        device = torch.device("meta")
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise ValueError(f"unknown device {wanted!r}; choose auto, cpu, cuda or cuda:N")
    if (device.index or 0) >= (torch.cuda.device_count() if torch.cuda.is_available() else 0):
        raise ValueError(f"device {wanted} is not available to torch {torch.__version__} here")
    torch.cuda.set_device(device.index or 0)
    return torch.device("cuda", device.index or 0)


def describe(device: torch.device) -> dict[str, str]:
    found = {
        "device": device.type,
        "device_name": _cpu_name(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": _installed("triton"),
        "compiler": _first_line([*shlex.split(os.environ.get("CXX") or "c++"), "--version"]),
    }
    if device.type == "cpu":
        found["instruction_set"] = torch.backends.cpu.get_cpu_capability()
        found["threads"] = str(torch.get_num_threads())
    else:
        found |= {
            "device_name": torch.cuda.get_device_name(device),
            "capability": ".".join(map(str, torch.cuda.get_device_capability(device))),
            "cuda": torch.version.cuda or torch.version.hip or "",
            "cudnn": str(torch.backends.cudnn.version() or ""),
            "cublas": _installed("nvidia-cublas") or _installed("nvidia-cublas-cu12"),
            "driver": _first_line(
                ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
            ),
        }
    return {key: value for key, value in found.items() if value}


def start_vector_maths() -> None:
    """Spends the first threaded call into MKL's vector maths.

    That call races with MKL's start-up, and now and then comes out at a lower accuracy.
    A forked child would wait for ever for the threads that it starts, so they end before a fork.
    """
    if end_threads := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        os.register_at_fork(before=partial(end_threads, _OMP_PAUSE_SOFT))
    for dtype in (torch.float32, torch.float64):
        torch.ones(1 << 17, dtype=dtype).sqrt()


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Judging frees and takes large tensors all the time, and would spend a quarter of its time on
    page faults. Afterwards glibc's thresholds are as high as it would have raised them itself.
    """
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _MOST_FROM_THE_HEAP)
    mallopt(_M_TRIM_THRESHOLD, 8 * _MOST_FROM_THE_HEAP)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, 2 * _MOST_FROM_THE_HEAP)


def forget_compiled_graphs() -> None:
    """Makes Inductor's graph caches start empty. Those keyed on generated source stay warm.

    The graph caches do not key on a custom op's Python backward, so they would hide a change to it.
    They stay on all the same, since users have them on, and some faults only come through them.
    """
    torch.compiler.config.cache_key_tag = _GRAPH_CACHE_TAG


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _installed(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return ""


def _first_line(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.partition("\n")[0].strip()


def _cpu_name() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
