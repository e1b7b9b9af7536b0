"""Putting ccache in front of a build's compilers, where it is installed."""

import os
import platform
import shutil
from collections.abc import Mapping
from pathlib import Path

from ulpwatch_worker.builds.confinement import Confinement

# Not nvcc: builds find the CUDA toolkit by where it lies.
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")


def with_compiler_cache(
    env: Mapping[str, str], confinement: Confinement, size: int
) -> dict[str, str]:
    """A build's variables. `size` is the most bytes that the cache may hold."""
    path = env["PATH"]
    if (ccache := shutil.which("ccache", path=path)) is None:
        return dict(env)
    wrappers = confinement.workspace.root / "ccache"
    wrappers.mkdir()
    for name in (*_COMPILERS, *(f"{platform.machine()}-linux-gnu-{c}" for c in ("gcc", "g++"))):
        if shutil.which(name, path=path):
            (wrappers / name).symlink_to(ccache)
    ours = {
        "CCACHE_DIR": str(confinement.compiler),
        "CCACHE_MAXSIZE": f"{max(1, int(0.9 * size) // 1000)}k",
        # Each commit lies in a folder of its own.
        "CCACHE_BASEDIR": str(confinement.workspace.root),
        "CCACHE_NOHASHDIR": "1",
        # The direct mode would miss a new header that hides an older one of the same name.
        "CCACHE_NODIRECT": "1",
        "CMAKE_CUDA_COMPILER_LAUNCHER": ccache,
    }
    if confinement.fork:
        ours |= {"CCACHE_READONLY": "1", "CCACHE_TEMPDIR": str(confinement.scratch)}
    home = env.get("CUDA_HOME") or env.get("CUDA_PATH")
    if nvcc := shutil.which("nvcc", path=Path(home, "bin") if home else path):
        ours["PYTORCH_NVCC"] = f"{ccache} {nvcc}"
    return {**env, **ours, "PATH": f"{wrappers}{os.pathsep}{path}"}
