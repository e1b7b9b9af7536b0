"""Putting ccache in front of a build's compilers, where it is installed."""

import os
import platform
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

#: An error, as GCC, Clang and nvcc write one. Pip buries it under pages of traceback.
COMPILER_ERROR = re.compile(r"[:(]\d+\)?: (fatal )?error\b")
# Not nvcc: ccache hashes one of its device passes, and would miss a change to the others.
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")


def with_compiler_cache(
    env: Mapping[str, str], workspace: Path, cache: Path, size: int
) -> dict[str, str]:
    """A build's variables. `size` is the most bytes that the cache may hold."""
    path = env["PATH"]
    if (ccache := shutil.which("ccache", path=path)) is None:
        return dict(env)
    wrappers = workspace / "ccache"
    shutil.rmtree(wrappers, ignore_errors=True)
    wrappers.mkdir()
    for name in (*_COMPILERS, *(f"{platform.machine()}-linux-gnu-{c}" for c in ("gcc", "g++"))):
        if shutil.which(name, path=path):
            (wrappers / name).symlink_to(ccache)
    ours = {
        "CCACHE_DIR": str(cache),
        "CCACHE_MAXSIZE": f"{max(1, int(0.9 * size) // 1000)}k",
        # Each commit lies in a folder of its own.
        "CCACHE_BASEDIR": str(workspace),
        "CCACHE_NOHASHDIR": "1",
        # The direct mode would miss a new header that hides an older one of the same name.
        "CCACHE_NODIRECT": "1",
        # Torch would put ccache in front of nvcc by itself.
        "TORCH_NO_COMPILER_WRAPPER": "1",
    }
    return {**env, **ours, "PATH": f"{wrappers}{os.pathsep}{path}"}
