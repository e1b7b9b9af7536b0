"""Confining a commit's code with bubblewrap. It sees only what is bound here."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ulpwatch.builds.base_environment import BaseEnvironment
from ulpwatch_service.errors import Refusal
from ulpwatch_service.settings import Settings
from ulpwatch_worker.commands.variables import inherited_variables

#: Where a command finds its own scratch folder. It is short enough for a Unix socket's path.
SCRATCH = "/scratch"

_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys", "/nix/store")
# Not all of /etc, where a server's secrets are often kept.
_ETC = (
    *("alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "localtime", "os-release"),
    *("debian_version", "python3*", "OpenCL", "hosts"),
)
_ETC_FOR_NETWORK = (
    *("resolv.conf", "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates"),
    *("pki/tls/certs", "pki/ca-trust", "pip.conf", "xdg/pip"),
)
_TOOLS = ("cc", "c++", "nvcc", "hipcc", "cmake", "ninja", "ccache")
_NAMES_TOOLCHAIN_PATHS = re.compile(
    r"(\w+_)?PATH|CPATH|(CUDA|ROCM)_HOME|CUDA_ROOT|CONDA_PREFIX|CC|CXX"
)
_NAMES_NETWORK_PATHS = re.compile(
    r"\w*(CERT|CA_BUNDLE|CAINFO)\w*|PIP_(CONFIG_FILE|FIND_LINKS|CONSTRAINT)"
)


class Unusable(Exception):
    """There can be no sandbox on this machine. The message says why."""


@dataclass(frozen=True)
class Sandbox:
    """A bubblewrap sandbox: the paths and devices that a command inside it can see.

    Attributes:
        readable: The system, the base environment and the toolchains.
        for_network: What reaching a package index takes. It may hold that index's password.
        hidden: The service's own files, should they lie inside something readable.
    """

    bwrap: str
    readable: tuple[Path, ...]
    for_network: tuple[Path, ...]
    hidden: tuple[Path, ...]
    devices: tuple[Path, ...]

    def shows(self, path: Path) -> bool:
        """Whether a command that has the network can read a file."""
        file, bound = path.resolve(), (*self.readable, *self.for_network)
        is_bound = any(file.is_relative_to(folder.resolve()) for folder in bound)
        return is_bound and not any(map(file.is_relative_to, self.hidden))

    def confine(
        self, command: Sequence[str], mounts: Iterable[tuple[str, ...]], *, network: bool
    ) -> list[str]:
        """`mounts` are bubblewrap's own options. They come last, so they may lie in `hidden`."""
        readable = _outermost([*self.readable, *(self.for_network if network else ())])
        options: list[tuple[object, ...]] = [
            ("--unshare-all", *(["--share-net"] if network else [])),
            ("--die-with-parent", "--new-session", "--cap-drop", "ALL"),
            ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
            *(("--dev-bind-try", device, device) for device in self.devices),
            *(("--ro-bind-try", path, path) for path in readable),
        ]
        for path in self.hidden:
            for seen in _aliases(path, readable):
                options.append(
                    ("--tmpfs", seen) if path.is_dir() else ("--ro-bind", os.devnull, seen)
                )
        options += [*mounts, ("--remount-ro", "/")]
        return [self.bwrap, *(str(word) for option in options for word in option), "--", *command]


def open_sandbox(settings: Settings, base: BaseEnvironment) -> Sandbox:
    """Tries the sandbox once, so that one that does not work is never taken for a broken commit."""
    if (bwrap := shutil.which("bwrap")) is None:
        raise Unusable("bubblewrap is not installed")
    env = inherited_variables(os.environ, settings.pass_env)
    extra = [Path(path).absolute() for path in settings.sandbox_paths.split(os.pathsep) if path]
    if missing := [path for path in extra if not path.exists()]:
        raise Refusal(f"ULPWATCH_SANDBOX_PATHS: there is no {missing[0]}")
    found = [*map(Path, base.paths), *_named_by(env, _NAMES_TOOLCHAIN_PATHS), *_toolchains()]
    config = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    secret_files = settings.database_files
    sandbox = Sandbox(
        bwrap,
        (*map(Path, _SYSTEM), *_in_etc(_ETC), *extra, *filter(_is_narrow, _and_targets(found))),
        (
            *_in_etc(_ETC_FOR_NETWORK),
            config / "pip",
            *filter(_is_narrow, _named_by(env, _NAMES_NETWORK_PATHS)),
        ),
        tuple(
            path.resolve()
            for path in (settings.data, settings.github_key_file, *secret_files)
            if path
        ),
        gpu_nodes() if settings.device == "cuda" else (),
    )
    code = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    if settings.device == "cuda":
        code = "import torch; torch.zeros(1, device='cuda')"
    command = sandbox.confine([base.python, "-c", code], [], network=False)
    done = subprocess.run(command, cwd="/", env=env, capture_output=True, text=True, timeout=300)
    if done.returncode:
        cause = " ".join(done.stderr.split())[-300:] or "torch cannot be found inside it"
        raise Unusable(cause + _remedy(cause))
    return sandbox


def _remedy(cause: str) -> str:
    if "mount proc" in cause:
        return "; part of /proc is mounted over, so mount a whole one too: see docker-compose.yml"
    if cause.startswith("bwrap:") and _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1":
        return f"; the host forbids it until you run: sysctl kernel.{_APPARMOR.name}=0"
    return ""


def gpu_nodes() -> tuple[Path, ...]:
    """Those of NVIDIA, of ROCm and of WSL."""
    return tuple(
        path for name in ("nvidia*", "kfd", "dri", "dxg") for path in Path("/dev").glob(name)
    )


def _in_etc(patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in Path("/etc").glob(pattern)]


def _named_by(env: Mapping[str, str], names: re.Pattern[str]) -> list[Path]:
    values = (value for name, value in env.items() if names.fullmatch(name))
    return [Path(part) for value in values for part in re.split(r"[: ]", value) if part[:1] == "/"]


def _toolchains() -> list[Path]:
    """The folder that holds each tool's `bin`, where its headers and libraries are too."""
    tools = (Path(found).resolve() for name in _TOOLS if (found := shutil.which(name)))
    return [tool.parents[1] for tool in tools if tool.parent.name == "bin"]


def _and_targets(paths: Sequence[Path]) -> list[Path]:
    return [*paths, *(path.resolve() for path in paths)]


def _is_narrow(path: Path) -> bool:
    """False for a folder that holds all manner of things, as a home does."""
    broad = (Path.home() / ".local", Path("/tmp"), Path("/etc"), Path("/var"), Path("/run"))
    return path.exists() and not any(other.is_relative_to(path.resolve()) for other in broad)


def _outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted({Path(os.path.normpath(path)) for path in paths}):
        if not (kept and path.is_relative_to(kept[-1])):
            kept.append(path)
    return kept


def _aliases(path: Path, bound: Iterable[Path]) -> list[Path]:
    """Each place inside the sandbox at which a real path would show."""
    inside = (folder for folder in bound if path.is_relative_to(folder.resolve()))
    return [folder / path.relative_to(folder.resolve()) for folder in inside if path.exists()]
