"""`ulpwatch init`: a config that has the project's own tests, and a first suite that runs."""

from __future__ import annotations

import importlib.util
import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from ulpwatch.project.config import ConfigError, MissingConfigError, load_config

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_TEST_FOLDER = re.compile(r"(.*_)?tests?|testing")
_NOT_ITS_OWN = re.compile(
    r"\..*|build|dist|docs?|examples?|node_modules|site-packages|(third|3rd)[-_]?party|_?vendor(ed)?"
)

_CONFIG = """\
{tests}suites = ["numerics/*.py"]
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


def find_tests(root: Path) -> dict[str, int]:
    """The folders of tests, and the test files outside those, each with its number of files."""
    found: Counter[str] = Counter()
    for folder, children, files in os.walk(root):
        parts = Path(folder).relative_to(root).parts
        if parts and {".git", "pyvenv.cfg", "conda-meta"} & {*files, *children}:
            children.clear()  # Another repository, or an environment.
            continue
        children[:] = [child for child in children if not _NOT_ITS_OWN.fullmatch(child)]
        depth = next((n + 1 for n, part in enumerate(parts) if _TEST_FOLDER.fullmatch(part)), None)
        for file in filter(_TEST_FILE.fullmatch, files):
            found["/".join(parts[:depth]) + "/" if parts else file] += 1
    places = [place for place in found if place.isprintable()]
    outermost = (one for one in places if not any(one.startswith(x) for x in places if x != one))
    return {
        place: sum(count for other, count in found.items() if other.startswith(place))
        for place in sorted(outermost)
    }


def offer(tests: Mapping[str, int]) -> str:
    """What `init` says of the tests that it found."""
    files = sum(tests.values())
    found = f"Found {files} file{'s' * (files != 1)} of tests in {', '.join(tests)}."
    if _has_pytest():
        return f"{found} They will run as they are; to choose others, edit `pytest` in the config."
    return f"{found} To have them run, install pytest and uncomment `pytest` in the config."


def initialise(root: Path, tests: Mapping[str, int]) -> list[Path]:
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
    paths = [f"./{place}" if place.startswith(("-", "@")) else place for place in tests]
    line = f"pytest = {json.dumps(paths, ensure_ascii=False)}  # Paths, and pytest's arguments.\n"
    line = "" if not tests else line if _has_pytest() else f"# {line}"
    files = {
        root / "numerics/first_suite.py": _SUITE,
        root / "ulpwatch.toml": _CONFIG.format(tests=line, build=build),
    }
    written = [path for path in files if not path.exists()]
    for path in written:
        path.parent.mkdir(exist_ok=True)
        path.write_text(files[path], encoding="utf-8")
    return written


def _has_pytest() -> bool:
    return importlib.util.find_spec("pytest") is not None
