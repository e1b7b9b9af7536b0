"""The facts of a worker's base that results depend on. They are the same on like machines."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import ulpwatch
from ulpwatch_service.facts import FILES, PACKAGE, VARIABLE
from ulpwatch_worker.commands.variables import inherited_variables, that_results_depend_on
from ulpwatch_worker.machine.base_environment import digest_base
from ulpwatch_worker.machine.devices import WorkerSetup

# As a report's environment has them. Torch is not imported, as that may be what is broken.
_VERSIONS = """
import importlib.metadata, importlib.util, json, platform, runpy
[folder, *_] = importlib.util.find_spec("torch").submodule_search_locations
torch = runpy.run_path(f"{folder}/version.py")
print(json.dumps({
    "python": platform.python_version(),
    "torch": torch["__version__"],
    "triton": next((d.version for d in importlib.metadata.distributions(name="triton")), ""),
    "cuda": torch.get("cuda") or torch.get("hip"),
}))
"""
_DRIVER = ("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
_GPU_NAME = "import torch; print(torch.cuda.get_device_name())"
#: The lines of an installer's record that differ between two installs of the same files.
_OF_THE_INSTALL = re.compile(rb"^(\.\./|__editable__)|\.dist-info/|\.pyc,")


@dataclass(frozen=True)
class BaseFacts:
    """What a worker builds on, at one moment.

    Attributes:
        local_digest: Changes with anything that a kept build depends on, even a path or a date.
    """

    facts: dict[str, str]
    local_digest: str

    @property
    def digest(self) -> str:
        return _hash([json.dumps(self.facts, sort_keys=True).encode()])


def describe_base(setup: WorkerSetup) -> BaseFacts:
    return _describe(setup, digest_base(setup.base, setup.settings))


def installed_by_build(site: Path) -> dict[str, str]:
    """The packages that a commit's build took from an index, which may have newer ones tomorrow."""
    infos = site.glob("*.dist-info")
    return _versions(info for info in infos if not os.path.lexists(info / "direct_url.json"))


@lru_cache(maxsize=32)
def _describe(setup: WorkerSetup, local_digest: str) -> BaseFacts:
    infos = [info for site in setup.base.sites[::-1] for info in Path(site).glob("*.*-info")]
    harness = sorted(Path(ulpwatch.__file__).parent.rglob("*.py"))
    facts = _versions(infos) | _hardware(setup) | _main_versions(setup)
    facts[FILES] = _hash(_recorded_files(infos))
    facts[f"{PACKAGE}ulpwatch"] = _hash(file.read_bytes() for file in harness)[:8]
    variables = that_results_depend_on(os.environ, setup.settings.pass_env)
    return BaseFacts(facts | {VARIABLE + k: v for k, v in variables.items()}, local_digest)


def _versions(infos: Iterable[Path]) -> dict[str, str]:
    """Torch and Triton are left out, as they are among the main versions."""
    names = (info.stem.split("-") for info in infos)
    found = {name.lower(): rest[0] if rest else "" for name, *rest in names}
    return {PACKAGE + k: v for k, v in found.items() if k not in ("torch", "triton")}


def _recorded_files(infos: Iterable[Path]) -> Iterator[bytes]:
    for info in sorted(infos, key=lambda info: info.name):
        with suppress(OSError):
            lines = (info / "RECORD").read_bytes().splitlines()
            yield from sorted(line for line in lines if not _OF_THE_INSTALL.search(line))


def _hardware(setup: WorkerSetup) -> dict[str, str]:
    if setup.settings.device == "cuda":
        env = _variables(setup) | ({"CUDA_VISIBLE_DEVICES": setup.gpu} if setup.gpu else {})
        name = _output([setup.base.python, "-c", _GPU_NAME], env)[-1]
        return {"device": "cuda", "device_name": name}
    models = []
    with suppress(OSError):
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return {"device": "cpu", "device_name": "".join(models[:1]).strip(), "cores": str(cores)}


def _main_versions(setup: WorkerSetup) -> dict[str, str]:
    env, found = _variables(setup), {}
    with suppress(ValueError):
        found = json.loads(_output([setup.base.python, "-c", _VERSIONS], env)[-1])
    found["compiler"] = _output([*shlex.split(env.get("CXX") or "c++"), "--version"], env)[0]
    if setup.settings.device == "cuda":
        found["driver"] = _output(_DRIVER, env)[0]
        found["nvcc"] = _output(["nvcc", "--version"], env)[-1]
    else:
        found["cuda"] = ""
    return {name: version for name, version in found.items() if version}


def _variables(setup: WorkerSetup) -> dict[str, str]:
    return inherited_variables(os.environ, setup.settings.pass_env)


def _hash(pieces: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()[:16]


def _output(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Its lines, or one empty line if it fails."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            command, cwd="/", env=env, capture_output=True, timeout=30, check=True
        )
        return [line.strip() for line in done.stdout.decode(errors="replace").strip().split("\n")]
    return [""]
