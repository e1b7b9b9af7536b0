"""Getting both sides of `--against` ready, and measuring them."""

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
from ulpwatch.commands.kept_results import LastRun
from ulpwatch.commands.measuring import Measuring
from ulpwatch.commands.rivals import CommitRival, FolderRival, Rival
from ulpwatch.project.config import ConfigError, has_config
from ulpwatch.project.discovery import Checkout, find_checkout, find_rival
from ulpwatch.report import Report


class Sides:
    """Making it builds both sides and measures the baseline. `held` keeps the cache's entries.

    Attributes:
        ours: The working tree, or its copy if that had to be built.
    """

    def __init__(self, measuring: Measuring, today: Checkout, held: ExitStack) -> None:
        self._measuring, self._today, self._held = measuring, today, held
        self._arguments = arguments = measuring.arguments
        self._build: LocalBuild | None = None
        self._upgrade: Upgrade | None = None
        self._last_run: LastRun | None = None
        self._is_built_anew = False
        self.ours = replace(today, name=working_tree.NAME)
        baseline = self._commit_of(arguments.against) or self._folder(arguments.against)
        if arguments.upgrades:
            self._install_upgrades()
        if today.configured and today.config.build and (self._upgrade or isinstance(baseline, str)):
            self._build_ours()
        self.rival = self._rival(baseline)

    def measure_ours(self) -> Report:
        earlier = None if self._upgrade else self.rival.report
        if self._last_run and not self._is_built_anew:
            earlier = self._last_run.read() or earlier
        report = self._measuring.ours(self.ours, earlier)
        if self._last_run and not report.errors:
            self._last_run.keep(report)
        return report

    def obstacles(self, report: Report) -> list[str]:
        """Why our report cannot be compared, as when a module was not the one to be tested."""
        shadowed = (x for one in (self._build, self._upgrade) if one for x in one.shadowed(report))
        return [*shadowed, *self.rival.errors]

    def _install_upgrades(self) -> None:
        today, arguments, base = self._today, self._arguments, _base(sys.executable)
        upgrade = install(arguments.upgrades, self._cache, base, today.root, arguments.verbose)
        self._upgrade = upgrade
        self.ours = replace(upgrade.build.checkout(today, today.config.env), root=today.root)

    def _build_ours(self) -> None:
        builder = self._builder(self._upgrade.base if self._upgrade else _base(sys.executable))
        self._build, self._is_built_anew = working_tree.build_working_tree(builder)
        if self._upgrade and (undone := self._upgrade.undone_by(self._build)):
            raise BuildError(undone[0])
        self.ours = self._build.checkout(self._today, self._today.config.env)

    def _rival(self, baseline: str | Checkout) -> Rival:
        """`baseline` is a commit's hash, or a folder."""
        arguments, measuring = self._arguments, self._measuring
        base = _base(arguments.against_python or sys.executable)
        if isinstance(baseline, Checkout):
            rival: Rival = FolderRival(measuring, baseline)
            sites = base.sites
        else:
            short, name = arguments.against, f"{arguments.against} ({baseline[:8]})"
            if baseline.startswith(short):
                short = name = baseline[:8]
            commit = BuiltCommit(self._builder(base), baseline, short, bool(arguments.suites))
            rival = CommitRival(measuring, name, commit)
            sites = (str(commit.build.venv.site), *base.sites)
            self._last_run = None if self._upgrade else LastRun(commit, measuring)
        if self._upgrade:
            rival.name += f", which has {self._upgrade.beside(sites)}"
        return rival

    def _commit_of(self, name: str) -> str | None:
        """None for a folder. One that has a commit's name must have a config to count."""
        is_folder = Path(name).is_dir()
        try:
            sha = self._repository.commit_of(name)
        except (GitError, FileNotFoundError) as error:
            if is_folder:
                return None
            why = f"it is not a folder, and git says: {error}"
            raise UsageError(f"--against {name}: {why}") from None
        if is_folder and sha and has_config(Path(name)):
            warning = f"warning: {name} is taken as the folder; the commit is {name}~0"
            print(warning, file=sys.stderr)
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
        arguments, folder = self._arguments, Path(name).resolve()
        try:
            # Meant as a branch, such a name would pass by comparing the project with itself.
            if folder != self._today.root == find_checkout(folder, arguments.suites).root:
                raise ConfigError("it is a folder of this project, and no commit")
            rival = find_rival(folder, arguments.against_python, arguments.suites)
        except ConfigError as error:
            raise UsageError(f"--against {name}: {error}") from None
        return replace(rival, name=name)

    def _builder(self, base: BaseEnvironment) -> LocalBuilder:
        paths = (x for x in vars(self._arguments).values() if isinstance(x, Path))
        written = [path.resolve() for path in paths if not path.is_dir()]
        verbose = self._arguments.verbose
        return LocalBuilder(self._today, self._repository, self._cache, base, written, verbose)

    @cached_property
    def _repository(self) -> Repository:
        return Repository.around(self._today.root)

    @cached_property
    def _cache(self) -> Cache:
        return self._held.enter_context(open_cache(self._arguments.cache_dir))


def _base(python: str) -> BaseEnvironment:
    try:
        return probe_base(python)
    except ValueError as error:
        raise UsageError(str(error)) from None
