"""A commit that is built in the cache, and that runs either today's checks or its own."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ulpwatch.builds.files import (
    Digests,
    digests_of,
    files_in,
    read_digests,
    update_copy,
    write_digests,
)
from ulpwatch.builds.local import BuildError, LocalBuild, LocalBuilder
from ulpwatch.project.config import CONFIG_FILES, Config, ConfigError, load_config
from ulpwatch.project.discovery import Checkout, find_checkout
from ulpwatch.project.overlay import files_of_checks
from ulpwatch.report import Report

#: The commit as it was checked out, beside the copy that is built and given other checks.
_ORIGINAL = "original"


class BuiltCommit:
    """One set of checks is in place at a time: the one that was last asked for.

    Attributes:
        config: The commit's own, if it has one.
        files: Those that are in place.
    """

    def __init__(self, builder: LocalBuilder, sha: str, name: str, has_named_suites: bool) -> None:
        self._builder, today = builder, builder.today
        self.config = _config_at(builder, sha)
        self.build = _obtain(builder, sha, name, self.config)
        self._original = self.build.workspace.root / _ORIGINAL
        self.files = self._own_files = read_digests(self._original)
        self._own = self._find_own(has_named_suites)
        names = self._of_checks(today, builder.working_files(under=builder.subfolder))
        self._todays_checks = digests_of(builder.repository.top, names)
        self._own_checks = self._of_checks(today, self.files) | self._of_checks(
            self._own, self.files
        )

    @property
    def has_other_checks(self) -> bool:
        """Whether a file of its checks has since been edited or deleted."""
        return any(self._own_files[x] != self._todays_checks.get(x) for x in self._own_checks)

    def has(self, file: str) -> bool:
        """`file` is a path from the project's root."""
        return str(self._builder.subfolder / file) in self._own_files

    def supplied_code_to(self, report: Report) -> bool:
        """A suite that holds its op itself gives the same on any commit."""
        workspace = self.build.workspace
        places = {workspace.package / place for place in report.modules.values()}
        code = (workspace.source / name for name in self._own_files.keys() - self._own_checks)
        return bool(self.build.recipe.build) or any(places & {file, *file.parents} for file in code)

    def with_todays_checks(self) -> Checkout:
        code = {name: x for name, x in self._own_files.items() if name not in self._own_checks}
        self._put(code | self._todays_checks, of_today=self._todays_checks)
        today = self._builder.today
        return self.build.checkout(today, today.config.env | self._own.config.env)

    def with_own_checks(self) -> Checkout:
        self._put(self._own_files, of_today=())
        return self.build.checkout(self._own, self._own.config.env)

    def _put(self, files: Digests, of_today: Collection[str]) -> None:
        top, workspace = self._builder.repository.top, self.build.workspace
        origins = {name: top if name in of_today else self._original for name in files}
        update_copy(workspace.source, files, origins)
        self.files = files

    def _find_own(self, has_named_suites: bool) -> Checkout:
        """With no config of its own, it has what today's config finds in it."""
        root, today = self._original / self._builder.subfolder, self._builder.today
        suites = tuple(suite for suite in today.suites if (root / suite).exists())
        if self.config and not has_named_suites:
            with suppress(ConfigError):
                suites = find_checkout(root).suites
        return replace(today, root=root, config=self.config or today.config, suites=suites)

    def _of_checks(self, checkout: Checkout, names: Iterable[str]) -> set[str]:
        folder = self._builder.subfolder
        inside = [Path(x).relative_to(folder) for x in names if Path(x).is_relative_to(folder)]
        return {str(folder / file) for file in files_of_checks(checkout, inside)}


def _config_at(builder: LocalBuilder, sha: str) -> Config | None:
    with tempfile.TemporaryDirectory() as folder, suppress(ConfigError):
        for name in CONFIG_FILES:
            if (text := builder.repository.read(sha, builder.subfolder / name)) is not None:
                Path(folder, name).write_bytes(text)
        return load_config(Path(folder))
    return None


def _obtain(builder: LocalBuilder, sha: str, name: str, own: Config | None) -> LocalBuild:
    """A commit is built as its own config says, or a new compiler flag would be on both sides."""
    today = builder.recipe
    if own is None:
        return _built(builder, sha, name, today)
    # Today's config may be the first to say how the package is built, or may have mended that.
    mended = replace(own, build=today.build, submodules=today.submodules)
    first, second = (own, mended) if own.build else (mended, own)
    try:
        return _built(builder, sha, name, first)
    except BuildError:
        if first == second:
            raise
        return _built(builder, sha, name, second)


def _built(builder: LocalBuilder, sha: str, name: str, recipe: Config) -> LocalBuild:
    build = builder.open(name, f"commit-{sha[:8]}", recipe, sha)
    if build.is_built:
        return build
    build.clear()
    build.say(f"checking out {sha[:8]}")
    workspace, original = build.workspace, build.workspace.root / _ORIGINAL
    builder.repository.export(sha, original, recipe.submodules)
    if not (original / builder.subfolder).is_dir():
        raise BuildError(f"{name} has no folder {builder.subfolder}, which is the project's")
    shutil.copytree(original, workspace.source, symlinks=True)
    files = digests_of(original, files_in(original))
    for copy in (original, workspace.source):
        write_digests(copy, files)
    build.make_environment(installs=bool(recipe.build))
    build.build()
    return build
