"""From a commit to an environment that has it installed, built now or kept from an earlier job."""

import hashlib
import os
import time
from dataclasses import dataclass

from ulpwatch.config import Config, load_config
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.orders import Source
from ulpwatch_service.settings import Settings
from ulpwatch_worker.base import BaseEnvironment
from ulpwatch_worker.caches import Caches
from ulpwatch_worker.checkout import check_out, check_out_submodules
from ulpwatch_worker.compiler_cache import with_compiler_cache
from ulpwatch_worker.errors import CommitFault
from ulpwatch_worker.journal import Journal
from ulpwatch_worker.overlay import overlay_suites
from ulpwatch_worker.processes import Limits, run_command
from ulpwatch_worker.stand_ins import editable_copies, own_modules
from ulpwatch_worker.variables import inherited_variables
from ulpwatch_worker.venv import Venv
from ulpwatch_worker.workspace import Workspace, remove_tree

_SETUP_SECONDS = 3600


@dataclass(frozen=True)
class Build:
    """Attributes:
    own: The top-level modules that are the commit's to provide.
    env: The variables of a job that runs in it, without the config's.
    """

    config: Config
    venv: Venv
    own: frozenset[str]
    env: dict[str, str]


@dataclass(frozen=True)
class Builder:
    """Attributes:
    base_digest: Tells this base environment from what it was when another build was made.
    """

    mirror: Mirror
    caches: Caches
    base: BaseEnvironment
    base_digest: str
    settings: Settings
    journal: Journal

    def obtain(self, source: Source) -> Build:
        """The build that is kept, or else a new one."""
        workspace = self._workspace(source)
        if not workspace.built_mark.exists():
            return self.build(source, self.check_out(source))
        self.journal.step("Preparing", f"Using the build of {source.sha} that was kept")
        return self._describe(workspace, load_config(workspace.source))

    def check_out(self, source: Source) -> Config:
        """Into an empty workspace."""
        workspace = self._workspace(source)
        remove_tree(workspace.root)
        workspace.root.mkdir()
        self.journal.step("Checking out", f"Checking out {source.sha}")
        check_out(self.mirror, source.sha, workspace.source, self._limits(), self.journal)
        if source.suite_sha:
            self.journal.write(f"The config and the suites are those of {source.suite_sha}\n")
            other = self.caches.scratch / f"suites-{time.monotonic_ns()}"
            check_out(self.mirror, source.suite_sha, other, self._limits(), self.journal)
            overlay_suites(other, workspace.source)
        return load_config(workspace.source)

    def build(self, source: Source, config: Config) -> Build:
        """Builds what `check_out` left."""
        workspace, journal, sites = self._workspace(source), self.journal, self.base.sites
        if config.submodules:
            check_out_submodules(self.mirror.url, workspace.source, self._limits(), journal)
        own = own_modules(workspace.source, sites)
        journal.step("Preparing", f"Making an environment on top of {self.base.python}")
        venv = Venv(workspace, self.base)
        hidden = editable_copies(own | {"ulpwatch"}, sites)
        venv.create(hidden, self._inherited(), self._limits(), journal)

        env = with_compiler_cache(self._variables(venv) | config.env, workspace, self.caches)
        limits = Limits(self.settings.build_timeout, self.settings.memory_limit)
        for command in config.build:
            journal.step("Building", f"$ {command}")
            shell = ["/bin/sh", "-e", "-c", command]
            exit = run_command(shell, workspace.source, env, limits, journal)
            if not exit.succeeded:
                name = " ".join(command.split())[:200]
                raise CommitFault(f"the build failed: `{name}` {exit}\n{exit.ending}")
        venv.inject_harness()
        workspace.built_mark.write_bytes(b"\0".join(map(os.fsencode, own)))
        return self._describe(workspace, config)

    def _describe(self, workspace: Workspace, config: Config) -> Build:
        venv = Venv(workspace, self.base)
        own = frozenset(map(os.fsdecode, workspace.built_mark.read_bytes().split(b"\0")))
        return Build(config, venv, own, self._variables(venv))

    def _workspace(self, source: Source) -> Workspace:
        digest = hashlib.sha256(f"{source} {self.base_digest}".encode()).hexdigest()
        return self.caches.workspace(f"{source.sha[:8]}-{digest[:12]}")

    def _variables(self, venv: Venv) -> dict[str, str]:
        return venv.variables(self._inherited()) | self.caches.variables()

    def _inherited(self) -> dict[str, str]:
        return inherited_variables(os.environ, self.settings.pass_env)

    def _limits(self) -> Limits:
        return Limits(_SETUP_SECONDS, self.settings.memory_limit)
