"""What all of a run's results rest on, apart from the project's files."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import ulpwatch
from ulpwatch.impact.syntax import digest_of
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.selection import Selection
from ulpwatch.runner.supervisor import Options

#: Variables that say where things are, or which shell, job or secret this is. Native code reads
#: variables unseen, so every other one counts.
_INCIDENTAL = re.compile(
    r"_|PATH|PYTHONPATH|(OLD)?PWD|HOME|TMPDIR|SHLVL|HOSTNAME|DISPLAY|LINES|COLUMNS|NO_COLOR|PS1"
    r"|LS_COLORS|INVOCATION_ID|JOURNAL_STREAM|TORCH_EXTENSIONS_DIR|\w+_VISIBLE_DEVICES|ENABLE_RUNNER_TRACING"
    r"|(TERM|TMUX|SSH|XDG|DBUS|VSCODE|VIRTUAL_ENV|PIP|UV|CCACHE|PYTEST_CURRENT|PYTEST_XDIST)(_\w*)?"
    r"|(GITHUB|RUNNER|ACTIONS|INPUT|SLURM|CI|BUILDKITE)_\w*"
    r"|\w*(_CACHE(_DIR)?|_PROXY|_proxy|TOKEN|SECRET|PASSWORD|_KEY)"
)
#: Keys of the config that say which cases there are, where they run, or how they are judged.
_NOT_OF_MEASURING = {"suites", "paths", "jobs", "shards", "env", "accepted"}


def circumstances(
    checkout: Checkout,
    selection: Selection,
    options: Options,
    environment: Mapping[str, str],
    distributions: str,
) -> dict[str, str]:
    """Each name completes a sentence, as in "the config changed"."""
    config = checkout.config
    variables = {
        name: value.replace(str(checkout.root), "")
        for name, value in (os.environ | config.env).items()
        if not _INCIDENTAL.fullmatch(name)
    }
    found = {
        "the config": {k: v for k, v in vars(config).items() if k not in _NOT_OF_MEASURING},
        "an option": (options.seed, options.explore, options.input, options.timeout),
        "the choice of modes": selection.modes,
        "an environment variable": sorted(variables.items()),
        "the device or its software": sorted(environment.items()),
        "an installed package": distributions,
        "ulpwatch itself": _harness(),
    }
    return {name: digest_of(value) for name, value in found.items()}


@cache
def _harness() -> str:
    files = sorted(Path(ulpwatch.__file__).parent.rglob("*.py"))
    return hashlib.blake2b(b"".join(file.read_bytes() for file in files)).hexdigest()
