"""From a commit to an environment that has it installed, built now or kept from an earlier job."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ulpwatch.builds.home import make_home
from ulpwatch.builds.shadowing import editable_copies, own_modules
from ulpwatch.builds.venv import Venv
from ulpwatch.builds.workspace import remove_tree
from ulpwatch.project.config import (
    CONFIG_FILES,
    Config,
    ConfigError,
    MissingConfigError,
    has_config,
    load_config,
)
from ulpwatch.project.discovery import EXTENSIONS_FOLDER
from ulpwatch_service.git.mirror import LINK_MODE, Mirror
from ulpwatch_service.queue.interface import Source
from ulpwatch_worker.builds.caches import SHARES, Caches
from ulpwatch_worker.builds.checkout import check_out, check_out_submodules
from ulpwatch_worker.builds.confinement import Confinement, open_confinement
from ulpwatch_worker.builds.overlay import overlay_suites
from ulpwatch_worker.commands.processes import ResourceLimits, run_command
from ulpwatch_worker.errors import CommitFault, WorkerFault
from ulpwatch_worker.job_log import JobLog
from ulpwatch_worker.machine.devices import WorkerSetup

_SETUP_SECONDS = 3600


@dataclass(frozen=True)
class Build:
    """A commit that has been checked out and built in an environment of its own.

    Attributes:
        own: The top-level modules that are the commit's to provide.
    """

    config: Config
    confinement: Confinement
    own: frozenset[str] = frozenset()

    @property
    def venv(self) -> Venv:
        return Venv(self.confinement.workspace, self.confinement.setup.base)

    def variables(self) -> dict[str, str]:
        """The environment variables for a command in this build, without those of the config."""
        return self.venv.variables(self.confinement.inherited()) | self.confinement.variables()


@dataclass(frozen=True)
class Builder:
    """Checks out and builds the commits that one job needs.

    Attributes:
        base_digest: Tells this base environment from what it was when another build was made.
    """

    mirror: Mirror
    caches: Caches
    setup: WorkerSetup
    base_digest: str
    log: JobLog
    _confinements: dict[Source, Confinement] = field(default_factory=dict)

    def obtain(self, source: Source) -> Build:
        """Returns the cached build of a commit, or else builds it."""
        confinement = self._confinement(source)
        if not (mark := confinement.workspace.built_mark).exists():
            return self.build(source, self.check_out(source))
        self.log.step("Preparing", f"Using the build of {source.sha} that was kept")
        own = frozenset(map(os.fsdecode, mark.read_bytes().split(b"\0")))
        return Build(_config_in(confinement.workspace.source, source.subfolder), confinement, own)

    def obtain_for_shard(self, source: Source, build_key: str) -> Build:
        """A whole run always builds anew, so only a build for another of its shards will serve."""
        mark = self._confinement(source).workspace.build_key
        if mark.exists() and mark.read_text() == build_key:
            return self.obtain(source)
        build = self.build(source, self.check_out(source))
        mark.write_text(build_key)
        return build

    def check_out(self, source: Source) -> Config:
        """Checks a commit out into an empty workspace, and returns its config."""
        workspace = self._confinement(source).workspace
        remove_tree(workspace.root)
        workspace.root.mkdir()
        self.log.step("Checking out", f"Checking out {source.sha}")
        check_out(self.mirror, source.sha, workspace.source, source.fork, self._limits(), self.log)
        if source.suite_sha:
            self.log.write(f"The config and the suites are those of {source.suite_sha}\n")
            other = self.caches.new_scratch() / "suites"
            check_out(self.mirror, source.suite_sha, other, source.fork, self._limits(), self.log)
            newer, older = (_package(root, source.subfolder) for root in (other, workspace.source))
            overlay_suites(newer, older, other)
        try:
            return _config_in(workspace.source, source.subfolder)
        except MissingConfigError as error:
            raise ConfigError(self._where_else(source, workspace.source) or str(error)) from None

    def build(self, source: Source, config: Config) -> Build:
        """Builds what `check_out` left."""
        confinement, base, log = self._confinement(source), self.setup.base, self.log
        checkout, root = confinement.workspace.source, confinement.workspace.package
        if config.submodules:
            check_out_submodules(self.mirror, checkout, source.fork, self._limits(), log)
        with suppress(FileExistsError):
            (root / EXTENSIONS_FOLDER).mkdir()
        make_home(confinement.workspace.home, links_to_ours=not self.setup.sandbox)
        build = Build(config, confinement, frozenset(own_modules(root, base.sites)))
        confined = "a sandbox" if self.setup.sandbox else "no sandbox"
        confined += " and, as it is a fork's, no network" if source.fork else ""
        log.step("Preparing", f"Making an environment on top of {base.python}, with {confined}")
        hidden = editable_copies({*build.own, "ulpwatch"}, base.sites)
        build.venv.create(hidden, partial(self._prepare, confinement))
        build.venv.inject_harness()

        size = int(self.caches.capacity * SHARES["compiler"])
        env = build.variables() | config.env
        env = confinement.with_compiler_cache(env, size) | {
            k: v for k, v in config.env.items() if k != "PATH"
        }
        limits = self._limits(self.setup.settings.build_timeout)
        for command in config.build:
            log.step("Building", f"$ {command}", _ninja_steps)
            exit = confinement.run(["/bin/sh", "-e", "-c", command], env, limits, log)
            if not exit.succeeded:
                confinement.blame_worker(exit.machine_faults)
                name = " ".join(command.split())[:200]
                raise CommitFault(f"the build failed: `{name}` {exit}\n{exit.ending}")
        confinement.workspace.built_mark.write_bytes(b"\0".join(map(os.fsencode, build.own)))
        return build

    def _prepare(self, confinement: Confinement, command: list[str]) -> None:
        root, env = confinement.workspace.root, confinement.inherited()
        if not (exit := run_command(command, root, env, self._limits(), self.log)).succeeded:
            raise WorkerFault(f"python -m {command[2]} {exit}: {exit.ending[-300:]}")

    def _where_else(self, source: Source, checkout: Path) -> str:
        """A sentence on where the commit has a config, if that is not where it was looked for."""
        files = self.mirror.files(source.sha, [f"**/{name}" for name in CONFIG_FILES])
        links = {Path(file).parent for file, mode in files.items() if mode == LINK_MODE}
        folders = sorted({Path(file).parent for file in files} - links)
        if not (found := [str(folder) for folder in folders if has_config(checkout / folder)]):
            return ""
        here = f"in {source.subfolder}/" if source.subfolder else "at the repository's root"
        there = " and ".join("at the root" if f == "." else f"in {f}/" for f in found[:3])
        return f"there is no config {here}, but there is one {there}; set the project's subfolder"

    def _confinement(self, source: Source) -> Confinement:
        if source not in self._confinements:
            digest = hashlib.sha256(f"{source} {self.base_digest}".encode()).hexdigest()
            key = f"{source.sha[:8]}-{digest[:12]}"
            self._confinements[source] = open_confinement(self.setup, self.caches, key, source)
        return self._confinements[source]

    def _limits(self, seconds: float = _SETUP_SECONDS) -> ResourceLimits:
        return ResourceLimits(seconds, self.setup.settings.memory_limit)


def _package(checkout: Path, subfolder: str) -> Path:
    if not Path(os.path.realpath(checkout / subfolder)).is_relative_to(checkout.resolve()):
        raise ConfigError(f"{subfolder} is a link that leads out of the repository")
    if not (checkout / subfolder).is_dir():
        raise MissingConfigError(f"the project's subfolder, {subfolder}, is not in this commit")
    return checkout / subfolder


def _config_in(checkout: Path, subfolder: str) -> Config:
    """The worker reads it outside the sandbox, and its errors go to the log."""
    root = _package(checkout, subfolder)
    for name in CONFIG_FILES:
        if not Path(os.path.realpath(root / name)).is_relative_to(checkout.resolve()):
            raise ConfigError(f"{name} is a link that leads out of the repository")
    return load_config(root)


def _ninja_steps(output: str) -> tuple[int, int] | None:
    """Reads the last "[3/40]" in a build's output. Ninja has no other way to tell its progress."""
    found = re.findall(r"^\[(\d{1,7})/(\d{1,7})\] ", output, re.MULTILINE)
    return (int(found[-1][0]), int(found[-1][1])) if found else None
