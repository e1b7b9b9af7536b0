"""Building in the cache, in an environment that is layered on the user's and leaves it as it is."""

from __future__ import annotations

import hashlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import ulpwatch
from ulpwatch.builds.base_environment import BaseEnvironment, build_tools, hardware
from ulpwatch.builds.cache import Cache, digest_of
from ulpwatch.builds.compiler_cache import COMPILER_ERROR, with_compiler_cache
from ulpwatch.builds.git import REPOSITORY_VARIABLES, Repository
from ulpwatch.builds.home import home_variables, make_home
from ulpwatch.builds.shadowing import editable_copies, find_shadowed, own_modules
from ulpwatch.builds.venv import REDIRECTING, Venv
from ulpwatch.builds.workspace import Workspace, remove_tree
from ulpwatch.output.text import printable
from ulpwatch.project.config import CONFIG_FILES, Config
from ulpwatch.project.discovery import EXTENSIONS_FOLDER, Checkout
from ulpwatch.project.variables import that_count
from ulpwatch.report import Report

#: The path file by which the environment of `--with` sees the user's. A build on top of both must
#: not load it, as it brings back the editable installs that the build hides.
OF_AN_UPGRADE = "zzz-ulpwatch-with.pth"
_LINES_OF_A_FAILURE = 30
#: The outer shell holds the entry's lock as its input. So if ulpwatch is killed, the next run
#: waits for the command that was left behind, but not for a compiler's daemon.
_HOLDING_THE_LOCK = ("/bin/sh", "-c", '"$@" </dev/null; exit $?', "sh")


class BuildError(Exception):
    """One side could not be built. The message is a sentence, followed by any output."""


@dataclass(frozen=True)
class LocalBuild:
    """One entry of the cache, with its environment.

    Attributes:
        name: What messages call it.
        recipe: The config that says how it is built.
        top: That of the repository that it is a copy of, if it is one.
    """

    name: str
    cache: Cache
    workspace: Workspace
    base: BaseEnvironment
    recipe: Config
    top: Path | None
    verbose: bool

    @property
    def venv(self) -> Venv:
        return Venv(self.workspace, self.base)

    @property
    def is_built(self) -> bool:
        return self.workspace.built_mark.exists()

    def say(self, text: str) -> None:
        print(printable(f"{self.name}: {text}"), file=sys.stderr, flush=True)

    def clear(self) -> None:
        """The entry's own folder stays, as the lock is on it."""
        self.workspace.built_mark.unlink(missing_ok=True)
        for path in self.workspace.root.iterdir():
            if path.is_dir():
                remove_tree(path)
            else:
                path.unlink()

    def make_environment(self, installs: bool = True) -> None:
        """It hides any editable install of the package that the workspace holds."""
        own = own_modules(self.workspace.package, self.base.sites)
        self._own_file.write_bytes(b"\0".join(map(os.fsencode, own)))
        make_home(self.workspace.home, links_to_ours=True)
        hidden = {OF_AN_UPGRADE, *editable_copies(own, self.base.sites)}
        self.venv.create(
            hidden, lambda command: self.run(command, os.environ, self.workspace.root), installs
        )

    def build(self) -> None:
        cache, config = self.cache, self.recipe
        env = self.variables() | config.env
        env = with_compiler_cache(env, self.workspace.root, cache.compiler, cache.compiler_capacity)
        env |= {name: value for name, value in config.env.items() if name != "PATH"}
        for command in config.build:
            self.say(f"building: {command}")
            if not self.verbose:
                self.say(f"its output goes to {self._log}")
            self.run(["/bin/sh", "-e", "-c", command], env, self.workspace.package)
        self.workspace.built_mark.touch()

    def variables(self) -> dict[str, str]:
        """For a command that installs."""
        dropped = (*REDIRECTING, *REPOSITORY_VARIABLES)
        inherited = {name: value for name, value in os.environ.items() if name not in dropped}
        return self.venv.variables(inherited) | self._places()

    def checkout(self, today: Checkout, env: Mapping[str, str]) -> Checkout:
        """Today's config and suites, to be run in this build with these variables."""
        config = replace(today.config, env=self._places() | dict(env))
        root, python = self.workspace.package, str(self.venv.python)
        return replace(today, root=root, config=config, python=python, name=self.name)

    def shadowed(self, report: Report) -> list[str]:
        own = set(map(os.fsdecode, self._own_file.read_bytes().split(b"\0")))
        found = find_shadowed(report.modules, own, self.workspace.root)
        return [f"in {self.name}, {sentence}" for sentence in found]

    def from_the_working_tree(self, report: Report) -> list[str]:
        """The modules that lie elsewhere in the repository, and that an editable install gave."""
        apart = (str(self.cache.root), *ulpwatch.__path__, *self.base.sites)
        return [
            name
            for name, place in report.modules.items()
            if self.top and Path(place).is_relative_to(self.top)
            if not any(map(Path(place).is_relative_to, apart))
        ]

    def run(self, command: Sequence[str], env: Mapping[str, str], folder: Path) -> None:
        log = self._log
        with log.open("ab") as output:
            start = output.tell()
            process = subprocess.Popen(
                [*_HOLDING_THE_LOCK, *command],
                cwd=folder,
                env=env,
                stdin=self.cache.locks[self.workspace.root],
                stdout=2 if self.verbose else output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            status = process.wait()
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise
        if status:
            sentence = f"{self.name} could not be built: a command exited with status {status}"
            lines = log.read_bytes()[start:].decode(errors="replace").splitlines()
            if lines:
                lines = [*_telling(lines), f"All of its output is in {log}"]
            raise BuildError("\n".join([sentence, f"$ {' '.join(command)}", *lines]))

    @property
    def _log(self) -> Path:
        return self.workspace.root / "build.log"

    @property
    def _own_file(self) -> Path:
        return self.workspace.root / "own-modules"

    def _places(self) -> dict[str, str]:
        """The variables that would otherwise lead to the user's tree, or to the user's builds."""
        places = home_variables(self.workspace.home)
        places["TORCH_EXTENSIONS_DIR"] = str(self.workspace.root / EXTENSIONS_FOLDER)
        if path := os.environ.get("PYTHONPATH"):
            places["PYTHONPATH"] = os.pathsep.join(map(self._in_the_copy, path.split(os.pathsep)))
        return places

    def _in_the_copy(self, folder: str) -> str:
        path = Path(folder).resolve()
        if self.top and path.is_relative_to(self.top):
            copied = self.workspace.source / path.relative_to(self.top)
            return str(copied if copied.exists() else path)
        return str(path)


@dataclass(frozen=True)
class LocalBuilder:
    """Opens the builds of one project on one base.

    Attributes:
        outputs: The files that the command writes, which are no part of the project.
    """

    today: Checkout
    repository: Repository
    cache: Cache
    base: BaseEnvironment
    outputs: Sequence[Path]
    verbose: bool

    @property
    def subfolder(self) -> Path:
        return self.today.root.relative_to(self.repository.top)

    @property
    def recipe(self) -> Config:
        return self.today.config if self.today.configured else Config(build=())

    def open(self, name: str, kind: str, recipe: Config, source: object) -> LocalBuild:
        """The entry for some source and all that its build may depend on. It may be empty."""
        variables = that_count(os.environ) | recipe.env if recipe.build else {}
        base = digest_of_base(self.base, self.today.root)
        key = (source, self.subfolder, recipe.build, recipe.submodules, variables, base)
        folder = self.cache.entry(kind, self.cache.root, *key)  # An environment cannot be moved.
        workspace, top = Workspace(folder, str(self.subfolder)), self.repository.top
        return LocalBuild(name, self.cache, workspace, self.base, recipe, top, self.verbose)

    def working_files(self, under: Path = Path()) -> list[str]:
        """The config and the suites count even if git ignores them."""
        top, today = self.repository.top, self.today
        named = (today.root / name for name in (*CONFIG_FILES, *today.suites))
        names = {str(x.relative_to(top)) for x in named if x.is_relative_to(top) and x.exists()}
        names.update(self.repository.working_files(under))
        places = (self.cache.builds, self.cache.compiler, *self.outputs)
        apart = tuple(f"{os.path.relpath(place, top)}/" for place in places)
        return [name for name in names if not f"{name}/".startswith(apart)]


def digest_of_base(base: BaseEnvironment, project: Path) -> str:
    """It rests on contents and not on times, so that it holds on the next machine of a kind."""
    tools = [f"{tool} {tool.stat().st_size}" for tool in build_tools(os.environ)]
    return digest_of(
        base.python, base.version, sorted(_installed(base, project)), tools, hardware()
    )


def _installed(base: BaseEnvironment, project: Path) -> Iterator[str]:
    """The user's own install of the project is left out, as they reinstall it after each edit."""
    for info in (info for site in base.sites for info in Path(site).glob("*.*-info")):
        if f'"{project.as_uri()}"'.encode() not in _bytes_of(info / "direct_url.json"):
            yield f"{info} {hashlib.sha256(_bytes_of(info / 'RECORD')).hexdigest()}"


def _bytes_of(file: Path) -> bytes:
    with suppress(OSError):
        return file.read_bytes()
    return b""


def _telling(lines: list[str]) -> list[str]:
    """The end of a command's output, after the first error of any compiler."""
    ending = lines[-_LINES_OF_A_FAILURE:]
    first = next(filter(COMPILER_ERROR.search, lines), None)
    return ending if first is None or first in ending else [first, "[…]", *ending]
