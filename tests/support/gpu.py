"""Checkouts of the suites that need a GPU, with their CUDA kernels built."""

import os
import shutil
import subprocess

from support.harness import REPOSITORY, ulpwatch

SUITES = REPOSITORY / "tests/gpu/suites"


def checkouts(folder, suite, architecture="native"):
    """The unchanged one, and the changed one."""
    library = folder / "launchers.so"
    flags = ["-O2", f"-arch={architecture}", "-shared", "-Xcompiler=-fPIC", "-lineinfo"]
    nvcc = shutil.which("nvcc") or f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc"
    subprocess.run([nvcc, *flags, SUITES / "changes.cu", "-o", library], check=True)
    roots = [shutil.copytree(SUITES, folder / name) for name in ("before", "after")]
    for changed, root in enumerate(roots):
        (root / "ulpwatch.toml").write_text(
            f'suites = "{suite}"\nbuild = []\nmodes = ["eager", "sanitize"]\njobs = 6\n'
            f'env = {{ CHANGED = "{changed}", LAUNCHERS = "{library}" }}\n'
        )
    return roots


def on_the_gpu(cwd, *arguments, to):
    visible = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
    return ulpwatch(cwd, *arguments, "--device=cuda", to=to, env=visible, jobs=None)
