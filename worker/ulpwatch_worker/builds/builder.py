"""From a commit to an environment that has it installed, built now or kept from an earlier job."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ulpwatch.project.config import Config, ConfigError, load_config
from ulpwatch.project.discovery import EXTENSIONS_FOLDER
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.queue.assignments import Source
from ulpwatch_worker.builds.caches import SHARES, Caches
from ulpwatch_worker.builds.checkout import check_out, check_out_submodules
from ulpwatch_worker.builds.compiler_cache import with_compiler_cache
from ulpwatch_worker.builds.confinement import Room, open_room
from ulpwatch_worker.builds.overlay import overlay_suites
from ulpwatch_worker.builds.shadowing import editable_copies, own_modules
from ulpwatch_worker.builds.venv import Venv
from ulpwatch_worker.builds.workspace import remove_tree
from ulpwatch_worker.commands.processes import Limits
from ulpwatch_worker.errors import CommitFault
from ulpwatch_worker.job_log import Journal
from ulpwatch_worker.machine.devices import Equipment

_SETUP_SECONDS = 3600


@dataclass(frozen=True)
class Build:
    """Attributes:
    own: The top-level modules that are the commit's to provide.
    """

    config: Config
    room: Room
    own: frozenset[str] = frozenset()

    @property
    def venv(self) -> Venv:
        return Venv(self.room.workspace, self.room.equipment.base)

    def variables(self) -> dict[str, str]:
        """Without the config's."""
        return self.venv.variables(self.room.inherited()) | self.room.variables()


@dataclass(frozen=True)
class Builder:
    """Attributes:
    base_digest: Tells this base environment from what it was when another build was made.
    """

    mirror: Mirror
    caches: Caches
    equipment: Equipment
    base_digest: str
    journal: Journal
    _rooms: dict[Source, Room] = field(default_factory=dict)

    def obtain(self, source: Source) -> Build:
        """The build that is kept, or else a new one."""
        room = self._room(source)
        if not (mark := room.workspace.built_mark).exists():
            return self.build(source, self.check_out(source))
        self.journal.step("Preparing", f"Using the build of {source.sha} that was kept")
        own = frozenset(map(os.fsdecode, mark.read_bytes().split(b"\0")))
        return Build(_config_in(room.workspace.source), room, own)

    def check_out(self, source: Source) -> Config:
        """Into an empty workspace."""
        workspace = self._room(source).workspace
        remove_tree(workspace.root)
        workspace.root.mkdir()
        self.journal.step("Checking out", f"Checking out {source.sha}")
        check_out(self.mirror, source.sha, workspace.source, self._limits(), self.journal)
        if source.suite_sha:
            self.journal.write(f"The config and the suites are those of {source.suite_sha}\n")
            other = self.caches.new_scratch() / "suites"
            check_out(self.mirror, source.suite_sha, other, self._limits(), self.journal)
            overlay_suites(other, workspace.source)
        return _config_in(workspace.source)

    def build(self, source: Source, config: Config) -> Build:
        """Builds what `check_out` left."""
        room, base, journal = self._room(source), self.equipment.base, self.journal
        root = room.workspace.source
        if config.submodules:
            check_out_submodules(self.mirror, root, source.fork, self._limits(), journal)
        with suppress(FileExistsError):
            (root / EXTENSIONS_FOLDER).mkdir()
        build = Build(config, room, frozenset(own_modules(root, base.sites)))
        confined = "a sandbox" if self.equipment.sandbox else "no sandbox"
        confined += " and, as it is a fork's, no network" if source.fork else ""
        journal.step("Preparing", f"Making an environment on top of {base.python}, with {confined}")
        hidden = editable_copies({*build.own, "ulpwatch"}, base.sites)
        build.venv.create(hidden, room.inherited(), self._limits(), journal)
        build.venv.inject_harness()

        size = int(self.caches.room * SHARES["compiler"])
        env = build.variables() | config.env
        env = with_compiler_cache(env, room, size) | {
            k: v for k, v in config.env.items() if k != "PATH"
        }
        limits = self._limits(self.equipment.settings.build_timeout)
        for command in config.build:
            journal.step("Building", f"$ {command}")
            exit = room.run(["/bin/sh", "-e", "-c", command], env, limits, journal)
            if not exit.succeeded:
                name = " ".join(command.split())[:200]
                raise CommitFault(f"the build failed: `{name}` {exit}\n{exit.ending}")
        room.workspace.built_mark.write_bytes(b"\0".join(map(os.fsencode, build.own)))
        return build

    def _room(self, source: Source) -> Room:
        if source not in self._rooms:
            digest = hashlib.sha256(f"{source} {self.base_digest}".encode()).hexdigest()
            key = f"{source.sha[:8]}-{digest[:12]}"
            self._rooms[source] = open_room(self.equipment, self.caches, key, source.fork)
        return self._rooms[source]

    def _limits(self, seconds: float = _SETUP_SECONDS) -> Limits:
        return Limits(seconds, self.equipment.settings.memory_limit)


def _config_in(root: Path) -> Config:
    """The worker reads it outside the sandbox, and its errors go to the log."""
    for name in ("ulpwatch.toml", "pyproject.toml"):
        if not Path(os.path.realpath(root / name)).is_relative_to(root.resolve()):
            raise ConfigError(f"{name} is a link that leads out of the repository")
    return load_config(root)
