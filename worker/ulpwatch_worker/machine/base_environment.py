"""The base environment: the Python, with torch, that every job's own is layered on."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ulpwatch
from ulpwatch_service.errors import Refusal
from ulpwatch_service.settings import Settings
from ulpwatch_worker.commands.variables import inherited_variables

_PROBE = """
import importlib.util, json, site, sys, sysconfig
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
torch_folders = getattr(importlib.util.find_spec("torch"), "submodule_search_locations", [])
print(json.dumps({
    "version": sys.version_info[:2],
    "sites": user + site.getsitepackages(),
    "paths": [sys.prefix, sys.base_prefix, *sys.path[1:], *torch_folders],
    "scripts": sysconfig.get_path("scripts"),
    "has": [name for name in ("pip", "torch") if importlib.util.find_spec(name)],
}))
"""


@dataclass(frozen=True)
class BaseEnvironment:
    """A Python installation with torch, on which each job's environment is layered.

    Attributes:
        paths: All that its Python needs to read.
    """

    python: str
    version: str
    sites: tuple[str, ...]
    scripts: str
    has_pip: bool
    paths: tuple[str, ...]


def inspect_base(python: str) -> BaseEnvironment:
    """Asks an interpreter about itself, and refuses one in which no job could run."""
    if (found := shutil.which(Path(python).expanduser())) is None:
        raise Refusal(f"ULPWATCH_PYTHON: {python} is not an executable")
    python = str(Path(found).absolute())  # Not resolved: a venv's python is a link out of it.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    try:
        output = subprocess.check_output(
            [python, "-c", _PROBE], cwd="/", env=env, stdin=subprocess.DEVNULL, timeout=60
        )
        facts = json.loads(output.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise Refusal(f"ULPWATCH_PYTHON: {python} does not run as a Python interpreter") from None
    version = "{}.{}".format(*facts["version"])
    if facts["version"] < [3, 11]:
        raise Refusal(f"ULPWATCH_PYTHON: {python} is Python {version}; jobs need 3.11 or newer")
    if "torch" not in facts["has"]:
        raise Refusal(f"{python} has no torch; install it, or set ULPWATCH_PYTHON to one that has")
    sites = tuple(site for site in facts["sites"] if Path(site).is_dir())
    return BaseEnvironment(
        python, version, sites, facts["scripts"], "pip" in facts["has"], tuple(facts["paths"])
    )


def digest_base(base: BaseEnvironment, settings: Settings) -> str:
    """A hash that changes whenever a build that this machine has kept might be out of date."""
    variables = inherited_variables(os.environ, settings.pass_env)
    tools = [variables.get("CC", "cc"), variables.get("CXX", "c++"), "nvcc", "nvidia-smi"]
    files = [
        Path(base.python),
        *(Path(found) for tool in tools if (found := shutil.which(tool))),
        *(info for site in base.sites for info in Path(site).glob("*.*-info")),
        *Path(ulpwatch.__file__).parent.rglob("*.py"),
    ]
    facts = [settings.device, f"{os.cpu_count()}", *map(str, sorted(variables.items()))]
    for file in sorted(files):
        with suppress(OSError):
            facts.append(f"{file} {file.stat().st_mtime_ns}")
    with suppress(OSError):
        facts += re.findall(r"model name.*", Path("/proc/cpuinfo").read_text())[:1]
    for gpu in sorted(Path("/proc/driver/nvidia/gpus").glob("*/information")):
        with suppress(OSError):
            facts += re.findall(r"Model.*", gpu.read_text())
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
