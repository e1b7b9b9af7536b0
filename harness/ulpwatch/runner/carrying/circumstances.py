"""What all of a run's results rest on, apart from the project's files."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import ulpwatch
from ulpwatch.impact.syntax import digest_of
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.selection import Selection
from ulpwatch.project.variables import that_count
from ulpwatch.runner.supervisor import Options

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
        for name, value in that_count(os.environ | config.env).items()
    }
    found = {
        "the config": {k: v for k, v in vars(config).items() if k not in _NOT_OF_MEASURING},
        "an option": (options.seed, options.explore, options.input, options.timeout),
        "the choice of modes": selection.modes,
        "an environment variable": sorted(variables.items()),
        "the device or its software": sorted(environment.items()),
        "an installed package": distributions,
        "ulpwatch itself": harness_digest(),
    }
    return {name: digest_of(value) for name, value in found.items()}


@cache
def harness_digest() -> str:
    files = sorted(Path(ulpwatch.__file__).parent.rglob("*.py"))
    return hashlib.blake2b(b"".join(file.read_bytes() for file in files)).hexdigest()
