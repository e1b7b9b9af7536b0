"""Whether a worker can use its base environment, and whether that has changed."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

import ulpwatch
from ulpwatch.builds.base_environment import BaseEnvironment, build_tools, hardware, probe_base
from ulpwatch_service.errors import Refusal
from ulpwatch_service.settings import Settings
from ulpwatch_worker.commands.variables import inherited_variables


def inspect_base(python: str) -> BaseEnvironment:
    """Asks an interpreter about itself, and refuses one in which no job could run."""
    try:
        base = probe_base(python)
    except ValueError as error:
        raise Refusal(f"ULPWATCH_PYTHON: {error}") from None
    if not base.has_torch:
        raise Refusal(
            f"{base.python} has no torch; install it, or set ULPWATCH_PYTHON to one that has"
        )
    return base


def digest_base(base: BaseEnvironment, settings: Settings) -> str:
    """A hash that changes whenever a build that this machine has kept might be out of date."""
    variables = inherited_variables(os.environ, settings.pass_env)
    files = [
        Path(base.python),
        *build_tools(variables),
        *(info for site in base.sites for info in Path(site).glob("*.*-info")),
        *Path(ulpwatch.__file__).parent.rglob("*.py"),
    ]
    facts = [settings.device, f"{os.cpu_count()}", *map(str, sorted(variables.items()))]
    for file in sorted(files):
        with suppress(OSError):
            facts.append(f"{file} {file.stat().st_mtime_ns}")
    return hashlib.sha256(json.dumps(facts + hardware()).encode()).hexdigest()[:16]
