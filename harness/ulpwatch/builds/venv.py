"""A commit's own virtual environment, layered on the base so that torch is not copied."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import ulpwatch
from ulpwatch.builds.base_environment import BaseEnvironment
from ulpwatch.builds.workspace import Workspace
from ulpwatch.project.discovery import EXTENSIONS_FOLDER

#: The path file by which an environment sees its base.
BASE_PATH_FILE = "zzz-ulpwatch-base.pth"
#: These variables would send an install somewhere other than the environment that asks for it.
REDIRECTING = (
    *("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_USER", "PIP_PYTHON"),
    *("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT_ENVIRONMENT"),
)


@dataclass(frozen=True)
class Venv:
    """One commit's virtual environment."""

    workspace: Workspace
    base: BaseEnvironment

    @property
    def python(self) -> Path:
        return self.workspace.venv / "bin" / "python"

    @property
    def site(self) -> Path:
        return self.workspace.venv / "lib" / f"python{self.base.version}" / "site-packages"

    def create(
        self, hidden: set[str], run: Callable[[list[str]], None], installs: bool = True
    ) -> None:
        """`hidden` names the path files of the base that are not to load. `run` runs a command.

        Unless something `installs` in it, it gets no pip, so its packages are just the base's.
        """
        lacks_pip = installs and not self.base.has_pip
        pip = [] if lacks_pip else ["--without-pip"]
        run([self.base.python, "-m", "venv", *pip, str(self.workspace.venv)])
        if lacks_pip:  # Until Python 3.12, an old setuptools comes with pip.
            run([str(self.python), "-m", "pip", "uninstall", "--quiet", "--yes", "setuptools"])
        # Path files load in the order of their names, and an editable install of the commit must
        # come before the base.
        (self.site / BASE_PATH_FILE).write_text("\n".join(self._base_lines(hidden)) + "\n")
        # The base's own `pip` would install into the base. Run by our Python, the same pip installs
        # here, and refuses to uninstall anything that lies outside.
        for name in ("pip", "pip3", f"pip{self.base.version}"):
            script = self.python.with_name(name)
            script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(self.python))} -P -m pip "$@"\n')
            script.chmod(0o755)

    def inject_harness(self) -> None:
        """Copies in the worker's own harness, which goes before any that the build installs."""
        shutil.copytree(Path(ulpwatch.__file__).parent, self.workspace.harness / "ulpwatch")

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """The environment as `activate` would leave it."""
        path = (str(self.python.parent), self.base.scripts, inherited.get("PATH", os.defpath))
        modules = (str(self.workspace.harness), inherited.get("PYTHONPATH"))
        return {
            "PIP_VERBOSE": "1",  # Or the log would be silent for the whole of a long compile.
            **inherited,
            "PATH": os.pathsep.join(path),
            "VIRTUAL_ENV": str(self.workspace.venv),
            "PYTHONPATH": os.pathsep.join(filter(None, modules)),
            "PYTHONUNBUFFERED": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
            "PIP_USER": "0",
            # One shared with another commit could serve that commit's code.
            "TORCH_EXTENSIONS_DIR": str(self.workspace.package / EXTENSIONS_FOLDER),
        }

    def _base_lines(self, hidden: set[str]) -> Iterator[str]:
        """What `site.addsitedir` would do for each of the base's folders."""
        for folder in self.base.sites:
            yield f"import sys; {folder!a} in sys.path or sys.path.append({folder!a})"
            for file in sorted(Path(folder).glob("[!.]*.pth")):
                if file.name not in hidden:
                    yield f"import site; site.addpackage({folder!a}, {file.name!a}, None)"
