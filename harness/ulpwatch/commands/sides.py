"""Getting both sides of `--against` ready to run."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ulpwatch.builds import working_tree
from ulpwatch.builds.base_environment import BaseEnvironment, probe_base
from ulpwatch.builds.cache import Cache, open_cache
from ulpwatch.builds.commit import BuiltCommit
from ulpwatch.builds.git import GitError, Repository
from ulpwatch.builds.local import BuildError, LocalBuild, LocalBuilder
from ulpwatch.builds.upgrade import Upgrade, install
from ulpwatch.commands.arguments import UsageError
from ulpwatch.commands.measuring import Measuring
from ulpwatch.commands.rivals import CommitRival, FolderRival, Rival
from ulpwatch.project.config import ConfigError, has_config
from ulpwatch.project.discovery import Checkout, find_rival
from ulpwatch.report import Report


class Sides:
    """Making it builds both sides and measures the baseline. `held` keeps the cache's entries.

    Attributes:
        ours: The working tree, or its copy if that had to be built.
    """

    def __init__(self, measuring: Measuring, today: Checkout, held: ExitStack) -> None:
        self._arguments, self._today, self._held = measuring.arguments, today, held
        self._build: LocalBuild | None = None
        self._upgrade: Upgrade | None = None
        name, python = self._arguments.against, self._arguments.against_python
        sha = self._commit_of(name)
        folder = None if sha else self._folder(name)
        theirs = self._base(python or sys.executable) if sha or self._arguments.upgrades else None
        self.ours = self._ours(builds=bool(sha or self._arguments.upgrades))
        if folder:
            self.rival: Rival = FolderRival(measuring, folder)
        else:
            assert sha and theirs
            is_plain = sha.startswith(name)
            short, name = (sha[:8], sha[:8]) if is_plain else (name, f"{name} ({sha[:8]})")
            commit = BuiltCommit(self._builder(theirs), sha, short, bool(self._arguments.suites))
            self.rival = CommitRival(measuring, name, commit)
            theirs = replace(theirs, sites=(str(commit.build.venv.site), *theirs.sites))
        if self._upgrade and theirs:
            self.rival.name += f", which has {self._upgrade.beside(theirs.sites)}"

    def shadowed(self, report: Report) -> list[str]:
        """A sentence for each module of our side that was not the one to be tested."""
        return [x for one in (self._build, self._upgrade) if one for x in one.shadowed(report)]

    def _ours(self, builds: bool) -> Checkout:
        today, arguments = self._today, self._arguments
        if not builds:
            return replace(today, name=working_tree.NAME)
        base = self._base(sys.executable)
        checkout = replace(today, name=working_tree.NAME)
        if arguments.upgrades:
            self._upgrade = install(
                arguments.upgrades, self._cache, base, today.root, arguments.verbose
            )
            base = self._upgrade.base
            checkout = replace(
                self._upgrade.build.checkout(today, today.config.env), root=today.root
            )
        if not (today.configured and today.config.build):
            return checkout
        self._build = working_tree.build_working_tree(self._builder(base))
        if self._upgrade and (undone := self._upgrade.undone_by(self._build)):
            raise BuildError(undone[0])
        return self._build.checkout(today, today.config.env)

    def _commit_of(self, name: str) -> str | None:
        """None for a folder. One that has a commit's name must have a config to count."""
        is_folder = Path(name).is_dir()
        try:
            sha = self._repository.commit_of(name)
        except (GitError, FileNotFoundError) as error:
            if is_folder:
                return None
            raise UsageError(
                f"--against {name}: it is not a folder, and git says: {error}"
            ) from None
        if is_folder and sha and has_config(Path(name)):
            print(
                f"warning: {name} is taken as the folder; the commit is {name}~0", file=sys.stderr
            )
            return None
        if sha or is_folder:
            return sha
        hint = ""
        if self._repository.commit_of(f"origin/{name}"):
            hint = f"; did you mean origin/{name}?"
        elif self._repository.is_shallow:
            hint = "; this clone is shallow, so it may have to be fetched first"
        raise UsageError(f"--against {name}: it is not a folder, a branch, a tag or a commit{hint}")

    def _folder(self, name: str) -> Checkout:
        try:
            rival = find_rival(Path(name), self._arguments.against_python, self._arguments.suites)
        except ConfigError as error:
            raise UsageError(f"--against {name}: {error}") from None
        return replace(rival, name=name)

    def _builder(self, base: BaseEnvironment) -> LocalBuilder:
        paths = (x for x in vars(self._arguments).values() if isinstance(x, Path))
        written = [path.resolve() for path in paths if not path.is_dir()]
        verbose = self._arguments.verbose
        return LocalBuilder(self._today, self._repository, self._cache, base, written, verbose)

    def _base(self, python: str) -> BaseEnvironment:
        try:
            return probe_base(python)
        except ValueError as error:
            raise UsageError(str(error)) from None

    @cached_property
    def _repository(self) -> Repository:
        return Repository.around(self._today.root)

    @cached_property
    def _cache(self) -> Cache:
        return self._held.enter_context(open_cache(self._arguments.cache_dir))
