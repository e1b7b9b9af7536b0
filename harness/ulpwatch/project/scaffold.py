"""`ulpwatch init`: a config that fits the project, and a first suite that runs."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Iterable
from pathlib import Path

from ulpwatch.project.config import ConfigError, MissingConfigError, load_config
from ulpwatch.project.layout import build_commands, find_tests, fitting_modes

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


def initialise(root: Path) -> list[str]:
    """Writes the files, and gives the lines that tell of it. It never writes over anything."""
    try:
        load_config(root)
    except MissingConfigError:
        pass
    else:
        raise ConfigError("this project already has a config, so nothing was written")
    (tests, others), build = find_tests(root), build_commands(root)
    files = {"numerics/first_suite.py": _SUITE, "ulpwatch.toml": _config(root, tests, build)}
    said = []
    for name, text in files.items():
        if not (path := root / name).exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
            said.append(f"wrote {name}")
    if tests:
        count = sum(tests.values())
        found = f"Found {count} file{'s' * (count != 1)} of tests in {', '.join(tests)}."
        if _has_pytest():
            said.append(f"{found} They will run as they are.")
        else:
            said.append(
                f"{found} To run them, install pytest and uncomment `pytest` in the config."
            )
    if others:
        said.append(f"Left out {', '.join(others)}. To run those too, add them to `pytest` there.")
    return [*said, f"Now run: {' && '.join([*build, 'ulpwatch check'])}"]


def _config(root: Path, tests: Iterable[str], build: list[str]) -> str:
    lines = []
    if paths := [f"./{place}" if place.startswith(("-", "@")) else place for place in tests]:
        line = f"pytest = {_array(paths)}  # Paths, and pytest's arguments."
        lines.append(line if _has_pytest() else f"# {line}")
    lines.append('suites = ["numerics/*.py"]')
    if build:
        lines.append(f"build = {_array(build)}  # How the server builds a commit.")
        if (root / ".gitmodules").exists():
            lines.append("submodules = true")
    else:
        lines.append("build = []  # Nothing to build: the package is imported from its source.")
    modes, why = fitting_modes(root)
    lines.append(f"modes = {_array(modes)}" + (f"  # No more, as {why}." if why else ""))
    return "\n".join(lines) + "\n"


def _array(items: Iterable[str]) -> str:
    return json.dumps(list(items), ensure_ascii=False)


def _has_pytest() -> bool:
    return importlib.util.find_spec("pytest") is not None
