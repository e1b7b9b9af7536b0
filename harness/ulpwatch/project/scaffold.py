"""`ulpwatch init`: a config that fits the project, a suite if it has no tests, and a workflow."""

from __future__ import annotations

import importlib.util
import json
import os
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


_WORKFLOW_FILE = ".github/workflows/ulpwatch.yml"
_WORKFLOW = """\
name: ulpwatch
on:
  pull_request:
  merge_group:
  push:
    branches: [main, master]  # The default branch's runs cache the baseline for pull requests.
permissions:
  contents: read
jobs:
  ulpwatch:
    runs-on: ubuntu-latest  # For CUDA or Triton kernels, the label of a runner with a GPU.
    steps:
      - uses: actions/checkout@v6
{checkout}      - uses: actions/setup-python@v6
        with: {{python-version: "3.12"}}
      - run: pip install torch pytest  # And whatever else your build and your tests need.
      - uses: OWNER/ulpwatch@main
{inputs}"""


def add_workflow(root: Path) -> list[str]:
    """For a project that has a config. It gives the lines that tell of it."""
    config = load_config(root)
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    if (path := top / _WORKFLOW_FILE).exists():
        raise ConfigError(f"{path} exists already, so it was not written")
    checkout = inputs = ""
    if config.submodules:
        checkout = "        with: {submodules: recursive}\n"
    if top != root:
        folder = json.dumps(root.relative_to(top).as_posix(), ensure_ascii=False)
        inputs = f"        with: {{working-directory: {folder}}}\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_WORKFLOW.format(checkout=checkout, inputs=inputs), encoding="utf-8")
    return [
        f"wrote {os.path.relpath(path, root)}",
        "In it, replace OWNER with the account on GitHub that has your copy of ulpwatch.",
    ]


def initialise(root: Path, offers_workflow: bool) -> list[str]:
    """Writes the files, and gives the lines that tell of it. It never writes over anything."""
    try:
        load_config(root)
    except MissingConfigError:
        pass
    else:
        raise ConfigError("this project already has a config, so nothing was written")
    (tests, others), build = find_tests(root), build_commands(root)
    # The example always passes, so beside tests it would turn a run green that skips them all.
    needs_suite = not (tests and _has_pytest())
    files = {"ulpwatch.toml": _config(root, tests, build, needs_suite)}
    if needs_suite:
        files["numerics/first_suite.py"] = _SUITE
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
    if offers_workflow:
        said.append(
            "`ulpwatch init --workflow` adds a workflow that checks GitHub's pull requests."
        )
    return [*said, "Now edit a kernel, and run: ulpwatch check --against HEAD"]


def _config(root: Path, tests: Iterable[str], build: list[str], has_suite: bool) -> str:
    lines = []
    if paths := [f"./{place}" if place.startswith(("-", "@")) else place for place in tests]:
        line = f"pytest = {_array(paths)}  # Paths, and pytest's arguments."
        lines.append(line if _has_pytest() else f"# {line}")
    if has_suite:
        lines.append('suites = ["numerics/*.py"]')
    if build:
        lines.append(f"build = {_array(build)}  # For `--against`, the Action and the server.")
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
