"""Where one commit's code runs: the folders that it may touch, and the variables that it gets."""

import getpass
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ulpwatch.project.discovery import EXTENSIONS_FOLDER
from ulpwatch_worker.builds.caches import Caches
from ulpwatch_worker.builds.workspace import Workspace
from ulpwatch_worker.commands.processes import Exit, ResourceLimits, run_command
from ulpwatch_worker.commands.variables import inherited_variables, without_index_settings
from ulpwatch_worker.job_log import JobLog
from ulpwatch_worker.machine.devices import WorkerSetup
from ulpwatch_worker.machine.sandbox import SCRATCH

# A Unix socket's path has about 100 bytes, and multiprocessing makes sockets under TMPDIR.
_LONGEST_TMPDIR = 64


@dataclass(frozen=True)
class Confinement:
    """The folders and variables that one commit's commands get, in the sandbox if there is one.

    Attributes:
        scratch: Its own, so that a fork leaves nothing where its baseline is then built.
        kernels: The caches of Inductor and Triton. A fork's are in its scratch folder.
        compiler: The compiler cache, which a fork may only read.
    """

    setup: WorkerSetup
    workspace: Workspace
    scratch: Path
    kernels: Path
    compiler: Path
    fork: bool

    def inherited(self) -> dict[str, str]:
        if self.fork:
            return without_index_settings(inherited_variables(os.environ, ""))
        return inherited_variables(os.environ, self.setup.settings.pass_env)

    def variables(self) -> dict[str, str]:
        env = {
            "TORCHINDUCTOR_CACHE_DIR": str(self.kernels / "inductor"),
            "TRITON_CACHE_DIR": str(self.kernels / "triton"),
        }
        if self.setup.gpu:
            env["CUDA_VISIBLE_DEVICES"] = self.setup.gpu
        if self.setup.sandbox:
            config = os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config")
            env |= {"TMPDIR": SCRATCH, "HOME": SCRATCH, "XDG_CACHE_HOME": f"{SCRATCH}/.cache"}
            env |= {"XDG_CONFIG_HOME": config, "PIP_CACHE_DIR": str(self.kernels / "pip")}
            env |= {"CCACHE_DIR": f"{SCRATCH}/ccache"}
        elif len(bytes(self.scratch)) <= _LONGEST_TMPDIR:
            env["TMPDIR"] = str(self.scratch)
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
        return run_command(command, self.workspace.source, env, limits, log)

    def _mounts(self, rival: "Confinement | None") -> list[tuple[str, ...]]:
        workspace = self.workspace
        mounts = [
            _bind("--ro-bind", workspace.root),
            *(
                _bind("--bind", path)
                for path in (workspace.source, workspace.venv, self.scratch, self.kernels)
            ),
            _bind("--ro-bind" if self.fork else "--bind", self.compiler),
            ("--bind", str(self.scratch), SCRATCH),
        ]
        if rival and rival.workspace != workspace:
            other, extensions = rival.workspace, rival.workspace.source / EXTENSIONS_FOLDER
            mounts.append(_bind("--ro-bind", other.root))
            if not (self.fork or rival.fork):
                mounts.append(_bind("--bind", other.source))
            elif extensions.is_dir() and not extensions.is_symlink():  # Loading one takes a lock.
                mounts.append(("--tmpfs", str(extensions)))
        return [*mounts, ("--chdir", str(workspace.source))]


def open_confinement(setup: WorkerSetup, caches: Caches, key: str, fork: bool) -> Confinement:
    scratch = caches.new_scratch()
    kernels = scratch if fork else caches.kernels_folder()
    (kernels / "inductor").mkdir(exist_ok=True)
    with suppress(KeyError, OSError):  # Precompiled headers go here, whatever the variable says.
        (scratch / f"torchinductor_{getpass.getuser()}").symlink_to(kernels / "inductor")
    return Confinement(
        setup, caches.workspace(key), scratch, kernels, caches.compiler_folder(), fork
    )


def _bind(how: str, path: Path) -> tuple[str, ...]:
    return how, str(path), str(path)
