"""The base environment: the Python, with torch, that each build's own is layered on."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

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
    """A Python installation with torch, on which each build's environment is layered.

    Attributes:
        paths: All that its Python needs to read.
    """

    python: str
    version: str
    sites: tuple[str, ...]
    scripts: str
    has_pip: bool
    has_torch: bool
    paths: tuple[str, ...]


def probe_base(python: str) -> BaseEnvironment:
    """Asks an interpreter about itself. Raises ValueError for one in which nothing could run."""
    if (found := shutil.which(Path(python).expanduser())) is None:
        raise ValueError(f"{python} is not an executable")
    python = str(Path(found).absolute())  # Not resolved: a venv's python is a link out of it.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    try:
        output = subprocess.check_output(
            [python, "-c", _PROBE], cwd="/", env=env, stdin=subprocess.DEVNULL, timeout=60
        )
        facts = json.loads(output.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise ValueError(f"{python} does not run as a Python interpreter") from None
    version = "{}.{}".format(*facts["version"])
    if facts["version"] < [3, 11]:
        raise ValueError(f"{python} is Python {version}; ulpwatch needs 3.11 or newer")
    sites = tuple(site for site in facts["sites"] if Path(site).is_dir())
    has_pip, has_torch = "pip" in facts["has"], "torch" in facts["has"]
    return BaseEnvironment(
        python, version, sites, facts["scripts"], has_pip, has_torch, tuple(facts["paths"])
    )


def build_tools(variables: Mapping[str, str]) -> list[Path]:
    """The compilers, and the tool that changes with a GPU's driver."""
    tools = [variables.get("CC", "cc"), variables.get("CXX", "c++"), "nvcc", "nvidia-smi"]
    return [Path(found) for tool in tools if (found := shutil.which(tool))]


def hardware() -> list[str]:
    """The models of the CPU and the GPUs, for which a build may have been tuned."""
    facts = []
    with suppress(OSError):
        facts += re.findall(r"model name.*", Path("/proc/cpuinfo").read_text())[:1]
    for gpu in sorted(Path("/proc/driver/nvidia/gpus").glob("*/information")):
        with suppress(OSError):
            facts += re.findall(r"Model.*", gpu.read_text())
    return facts
