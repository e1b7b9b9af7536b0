"""An environment that has other versions of some packages, and sees the user's for the rest."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import Distribution
from pathlib import Path

from ulpwatch.builds.base_environment import BaseEnvironment
from ulpwatch.builds.cache import Cache
from ulpwatch.builds.files import digests_of
from ulpwatch.builds.local import OF_AN_UPGRADE, BuildError, LocalBuild, digest_of_base
from ulpwatch.builds.shadowing import modules_of
from ulpwatch.builds.venv import BASE_PATH_FILE
from ulpwatch.builds.workspace import Workspace
from ulpwatch.project.config import Config
from ulpwatch.report import Report

_MOST_NAMED = 5


@dataclass(frozen=True)
class Upgrade:
    """What `--with` has installed.

    Attributes:
        installed: Those that were asked for come before those that they brought.
    """

    build: LocalBuild
    installed: dict[str, Distribution]

    @property
    def base(self) -> BaseEnvironment:
        """For a build that is layered on it."""
        venv = self.build.venv
        scripts = f"{venv.python.parent}{os.pathsep}{venv.base.scripts}"
        sites = (str(venv.site), *venv.base.sites)
        return replace(venv.base, sites=sites, scripts=scripts, has_pip=True)

    def beside(self, other: Iterable[str]) -> str:
        """How the packages in some sites differ from these, as in "triton 3.7 in place of 3.8"."""
        theirs = _by_name(other)
        words = [
            f"{name} {theirs[name].version} in place of {ours.version}"
            if name in theirs
            else f"no {name} {ours.version}"
            for name, ours in self.installed.items()
        ]
        more = f" and {len(words) - _MOST_NAMED} more" if words[_MOST_NAMED:] else ""
        return ", ".join(words[:_MOST_NAMED]) + more

    def undone_by(self, build: LocalBuild) -> list[str]:
        """A sentence for each package that a build has replaced, as its own requirements ask."""
        return [
            f"the build installed {name} {one.version}, so {name} {self.installed[name].version} "
            "would not be tried; loosen the project's requirement, or build with --no-deps"
            for name, one in _by_name([str(build.venv.site)]).items()
            if name in self.installed and one.version != self.installed[name].version
        ]

    def shadowed(self, report: Report) -> list[str]:
        names = {module for one in self.installed.values() for module in modules_of(one)}
        return [
            f"{name} was loaded from {place}, and is not the one that --with installed"
            for name, place in report.modules.items()
            if name in names and not Path(place).is_relative_to(self.build.cache.root)
        ]


def install(
    requirements: Sequence[str], cache: Cache, base: BaseEnvironment, project: Path, verbose: bool
) -> Upgrade:
    """Pip is asked on every run, since a folder or the newest release may have changed."""
    wanted = [str(Path(x).resolve()) if _is_a_path(x) else x for x in requirements]
    wheels = digests_of(Path(), (x for x in wanted if _is_a_path(x) and Path(x).is_file()))
    folder = cache.entry("with", wanted, wheels, digest_of_base(base, project))
    recipe = Config(build=())
    build = LocalBuild("working tree", cache, Workspace(folder), base, recipe, None, verbose)
    if not build.is_built:
        build.clear()
        build.make_environment()
        (build.venv.site / BASE_PATH_FILE).rename(build.venv.site / OF_AN_UPGRADE)
    build.workspace.built_mark.unlink(missing_ok=True)
    build.say(f"installing {', '.join(requirements)}")
    is_pinned = all("==" in one or _is_a_path(one) for one in wanted)
    pip = ["install", "--no-warn-conflicts", *([] if is_pinned else ["--upgrade"])]
    command = [str(build.venv.python), "-P", "-m", "pip", *pip, "--", *wanted]
    build.run(command, build.variables() | {"PIP_VERBOSE": "0"}, Path.cwd())
    build.workspace.built_mark.touch()
    installed = _by_name([str(build.venv.site)])
    if not base.has_pip:
        del installed["pip"]
    if not installed:
        raise BuildError(
            f"--with would change nothing, as this environment has {', '.join(requirements)}"
        )
    order = sorted(installed, key=lambda x: (installed[x].read_text("REQUESTED") is None, x))
    return Upgrade(build, {name: installed[name] for name in order})


def _is_a_path(requirement: str) -> bool:
    """As pip tells one: a bare name is a package's, even if a folder has it too."""
    looks_like_one = "/" in requirement or requirement.endswith((".", ".whl", ".tar.gz", ".zip"))
    return looks_like_one and os.path.exists(requirement)  # noqa: PTH110


def _by_name(sites: Iterable[str]) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for one in Distribution.discover(path=list(sites)):
        found.setdefault(re.sub(r"[-_.]+", "-", str(one.name)).lower(), one)
    return found
