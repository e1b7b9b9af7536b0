"""The registers and the local memory of the CUDA kernels in a library. It needs no GPU."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

from ulpwatch.reach import Registers

#: The largest libraries take about a minute to unpack. A note is worth no longer a wait.
_TIMEOUT = 120
_ENTRY = re.compile(r"^arch = (\w+)|Function (\S+):\s+REG:(\d+) STACK:(\d+) \S+ LOCAL:(\d+)", re.M)
_LENGTH = re.compile(r"L?(\d+)")


def registers_in(library: Path) -> dict[str, Registers]:
    """Of each kernel on each architecture. A template has those of its worst instance.

    It is empty if there is no `cuobjdump`, or the library has no device code.
    """
    if (program := shutil.which("cuobjdump", path=_search_path())) is None:
        return {}
    command = [program, "--dump-resource-usage", str(library.absolute())]
    try:
        text = subprocess.run(command, capture_output=True, timeout=_TIMEOUT, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    found: dict[str, Registers] = {}
    on = ""
    for arch, symbol, used, stack, local in _ENTRY.findall(text.decode(errors="replace")):
        if arch:
            on = f" on {arch}"
        else:
            name, registers = _name(symbol) + on, Registers(int(stack) + int(local), int(used))
            found[name] = max(found.get(name, registers), registers)
    return found


def _search_path() -> str:
    """Triton ships one, so most machines with PyTorch and a GPU have it."""
    triton = importlib.util.find_spec("triton")
    folders = (triton and triton.submodule_search_locations) or []
    return os.pathsep.join([*os.get_exec_path(), *(f"{x}/backends/nvidia/bin" for x in folders)])


def _name(symbol: str) -> str:
    """A C++ symbol's name, without its parameters or the hash of an unnamed namespace."""
    is_nested = symbol.startswith("_ZN")
    rest, parts = symbol.removeprefix("_ZN" if is_nested else "_Z"), list[str]()
    while (length := _LENGTH.match(rest)) and (is_nested or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(x for x in parts if not x.startswith(("_GLOBAL__N", "_INTERNAL"))) or symbol
