"""`ulpwatch init`: a config, and a first suite that runs."""

from __future__ import annotations

from pathlib import Path

from ulpwatch.project.config import ConfigError, MissingConfigError, load_config

_CONFIG = """\
suites = ["numerics/*.py"]
{build}
modes = ["eager", "compile", "export"]
"""

_SUITE = '''\
"""Checks that ulpwatch runs on each commit. Put one of your kernels in the place of `softmax`."""

import torch
from ulpwatch import Case, Dynamic, benchmark, check


def softmax(x):
    return torch.softmax(x, dim=-1)


def plain_softmax(x):
    weights = (x.float() - x.amax(-1, keepdim=True).detach()).exp()
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


@check(dtype=[torch.float32, torch.bfloat16], rows=Dynamic(48, 37))
def softmax_rows(dtype, rows):
    x = torch.randn(rows, 100, dtype=dtype, requires_grad=True)
    return Case(softmax, plain_softmax, args=(x,))


@benchmark()
def softmax_speed():
    x = torch.randn(1024, 1024, requires_grad=True)
    return Case(softmax, plain_softmax, args=(x,), bytes=2 * x.nbytes)
'''


def initialise(root: Path) -> list[Path]:
    """Writes the files and gives their paths. It never writes over anything."""
    try:
        load_config(root)
    except MissingConfigError:
        pass
    else:
        raise ConfigError("this project already has a config, so nothing was written")
    installable = any((root / name).exists() for name in ("setup.py", "pyproject.toml"))
    build = (
        'build = ["pip install --no-build-isolation ."]  # Shell commands, run before the checks.'
        if installable
        else "build = []  # Nothing to build: the repository's root goes on the import path."
    )
    files = {
        root / "numerics/first_suite.py": _SUITE,
        root / "ulpwatch.toml": _CONFIG.format(build=build),
    }
    written = [path for path in files if not path.exists()]
    for path in written:
        path.parent.mkdir(exist_ok=True)
        path.write_text(files[path], encoding="utf-8")
    return written
