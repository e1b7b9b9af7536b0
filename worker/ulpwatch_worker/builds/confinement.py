"""Where one commit's code runs: the folders that it may touch, and the variables that it gets."""

import getpass
import os
import shlex
import signal
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ulpwatch.builds.compiler_cache import with_compiler_cache
from ulpwatch.builds.home import home_variables
from ulpwatch.builds.workspace import Workspace
from ulpwatch.project.discovery import EXTENSIONS_FOLDER
from ulpwatch_service.data_folder import is_disk_full
from ulpwatch_service.queue.interface import Source
from ulpwatch_worker.builds.caches import Caches
from ulpwatch_worker.commands.machine_faults import MachineFault
from ulpwatch_worker.commands.processes import Exit, ResourceLimits, run_command
from ulpwatch_worker.commands.variables import inherited_variables, without_index_settings
from ulpwatch_worker.errors import DiskFull, WorkerFault
from ulpwatch_worker.job_log import JobLog
from ulpwatch_worker.machine.devices import WorkerSetup
from ulpwatch_worker.machine.sandbox import SCRATCH

# A Unix socket's path has about 100 bytes, and multiprocessing makes sockets under TMPDIR.
_LONGEST_TMPDIR = 64
# From the kernel when the machine lacks memory, or from whoever shuts it down.
_FROM_OUTSIDE = (128 + signal.SIGKILL, 128 + signal.SIGTERM)


@dataclass(frozen=True)
class Confinement:
    """The folders and variables that one commit's commands get, in the sandbox if there is one.

    Attributes:
        scratch: Its own, so that a fork leaves nothing where its baseline is then built.
        temporary: The path by which its commands reach `scratch`. It needs no quoting.
        kernels: The caches of Inductor and Triton. A fork's are in its scratch folder.
        compiler: The compiler cache, which a fork may only read.
    """

    setup: WorkerSetup
    workspace: Workspace
    scratch: Path
    temporary: Path
    kernels: Path
    compiler: Path
    fork: bool

    def inherited(self) -> dict[str, str]:
        if self.fork:
            return without_index_settings(inherited_variables(os.environ, ""))
        return inherited_variables(os.environ, self.setup.settings.pass_env)

    def variables(self) -> dict[str, str]:
        # Inductor does not quote its cache's path in a compiler's command line.
        inductor = (self.kernels if _is_plain(self.kernels) else self.temporary) / "inductor"
        env = {
            "TORCHINDUCTOR_CACHE_DIR": str(inductor),
            "TRITON_CACHE_DIR": str(self.kernels / "triton"),
            **home_variables(self.workspace.home),
        }
        if self.setup.gpu:
            env["CUDA_VISIBLE_DEVICES"] = self.setup.gpu
        if self.setup.sandbox:
            config = os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config")
            env |= {"TMPDIR": SCRATCH}
            env |= {"XDG_CONFIG_HOME": config, "PIP_CACHE_DIR": str(self.kernels / "pip")}
            env |= {"CCACHE_DIR": f"{SCRATCH}/ccache"}
        elif len(bytes(self.temporary)) <= _LONGEST_TMPDIR:
            env["TMPDIR"] = str(self.temporary)
        return env

    def with_compiler_cache(self, env: Mapping[str, str], size: int) -> dict[str, str]:
        env = with_compiler_cache(env, self.workspace.root, self.compiler, size)
        if self.fork:
            env |= {"CCACHE_READONLY": "1", "CCACHE_TEMPDIR": str(self.scratch)}
        return env

    def run(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        limits: ResourceLimits,
        log: JobLog,
        rival: "Confinement | None" = None,
    ) -> Exit:
        """Runs a command in the checkout. A fork can read its rival's build, and not change it."""
        if sandbox := self.setup.sandbox:
            # A config could set LD_PRELOAD, so bubblewrap itself gets none of its variables. They
            # go by a file, as any user of the machine can read a command line.
            settings = self.scratch.with_suffix(".variables")
            settings.touch(0o600)
            settings.write_bytes(
                b"".join(os.fsencode(f"--setenv\0{k}\0{v}\0") for k, v in env.items())
            )
            network = not (self.fork or (rival and rival.fork))
            bwrap, *words = sandbox.confine(command, self._mounts(rival), network=network)
            command = [
                "/bin/sh",
                "-c",
                'exec "$@" 3<"$0"',
                str(settings),
                bwrap,
                "--args",
                "3",
                *words,
            ]
            env = {}
        exit = run_command(command, self.workspace.package, env, limits, log)
        if exit.status in _FROM_OUTSIDE and not exit.breach:
            raise WorkerFault(f"A command {exit}, so the worker's machine may lack memory.")
        return exit

    def home_for(self, rival: "Confinement") -> Path:
        """The home of a rival that runs beside this commit."""
        return self.temporary if self.fork or rival.fork else rival.workspace.home

    def blame_worker(self, faults: Iterable[MachineFault]) -> None:
        """Call it when something has failed. It raises unless that is the commit's doing."""
        for fault in faults:
            if not (fault.part == "network" and self.fork):  # A fork is meant to have none.
                raise (DiskFull if fault.part == "disk" else WorkerFault)(str(fault))
        if is_disk_full(self.workspace.root):
            raise DiskFull("A command failed there.")

    def _mounts(self, rival: "Confinement | None") -> list[tuple[str, ...]]:
        workspace = self.workspace
        mounts = [
            _bind("--ro-bind", workspace.root),
            *(_bind("--bind", path) for path in (workspace.source, workspace.venv, workspace.home)),
            *(_bind("--bind", path) for path in (self.scratch, self.kernels)),
            _bind("--ro-bind" if self.fork else "--bind", self.compiler),
            ("--bind", str(self.scratch), SCRATCH),
        ]
        if rival and rival.workspace != workspace:
            other, extensions = rival.workspace, rival.workspace.package / EXTENSIONS_FOLDER
            mounts.append(_bind("--ro-bind", other.root))
            if not (self.fork or rival.fork):
                mounts += [_bind("--bind", other.source), _bind("--bind", other.home)]
            else:
                # A build that was given a secret may have left it in a file such as `~/.netrc`.
                mounts.append(("--tmpfs", str(other.home)))
                if extensions.is_dir() and not extensions.is_symlink():  # Loading takes a lock.
                    mounts.append(("--tmpfs", str(extensions)))
        return [*mounts, ("--chdir", str(workspace.package))]


def open_confinement(setup: WorkerSetup, caches: Caches, key: str, source: Source) -> Confinement:
    scratch = caches.new_scratch()
    kernels = scratch if source.fork else caches.kernels_folder()
    (kernels / "inductor").mkdir(exist_ok=True)
    if not source.fork:
        (scratch / "inductor").symlink_to(kernels / "inductor")
    with suppress(KeyError, OSError):  # Precompiled headers go here, whatever the variable says.
        (scratch / f"torchinductor_{getpass.getuser()}").symlink_to(kernels / "inductor")
    if setup.sandbox:
        temporary = Path(SCRATCH)
    else:
        temporary = scratch if _is_plain(scratch) else caches.alias(scratch)
    workspace, compiler = caches.workspace(key, source.subfolder), caches.compiler_folder()
    return Confinement(setup, workspace, scratch, temporary, kernels, compiler, source.fork)


def _is_plain(path: Path) -> bool:
    return shlex.quote(str(path)) == str(path)


def _bind(how: str, path: Path) -> tuple[str, ...]:
    return how, str(path), str(path)
