"""The worker's builder, for checkouts that a person goes on working in."""

import hashlib
import json
import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ulpwatch.builds.venv import Venv
from ulpwatch.builds.workspace import Workspace, remove_tree
from ulpwatch.project.config import Config, ConfigError, load_config
from ulpwatch_service.queue.interface import Source
from ulpwatch_worker.builds.builder import Build, Builder
from ulpwatch_worker.builds.checkout import check_out_submodules
from ulpwatch_worker.builds.confinement import Confinement

#: A hash of each file of the checkout: as it was checked out, and as it was last built.
_CHECKED_OUT, _BUILT = "checked-out.json", "built.json"
#: A script beside the checkout, which runs a command in its environment.
RUNNER = "run"


@dataclass(frozen=True, kw_only=True)
class KeepingBuilder(Builder):
    """Never removes a checkout, whether it built or not, and builds one again once it is edited.

    Edits are found by hashes, since git must not run where a fork's code has.

    Attributes:
        folder: Holds the checkouts. It is outside the caches, which get trimmed.
    """

    folder: Path

    def workspace(self, source: Source) -> Workspace:
        return self._confinement(source).workspace

    def is_checked_out(self, source: Source) -> bool:
        return (self.workspace(source).root / _CHECKED_OUT).exists()

    def other_checkouts(self, source: Source) -> list[Path]:
        """Those of the same commit that were made for another environment, or other suites."""
        others = set(self.folder.glob(f"{source.sha[:8]}-*")) - {self.workspace(source).root}
        return sorted(Workspace(root).source for root in others)

    def edited_files(self, source: Source) -> list[str]:
        return self._changed_since(source, _CHECKED_OUT)

    def obtain(self, source: Source) -> Build:
        return self.build(source, self.check_out(source))

    def check_out(self, source: Source) -> Config:
        workspace = self.workspace(source)
        if self.is_checked_out(source):
            return load_config(workspace.package)
        try:
            config = super().check_out(source)
        except ConfigError:  # The checkout is whole, and its config may be the fault to mend.
            _record(workspace, _CHECKED_OUT, _files_in(workspace.source))
            raise
        if config.submodules:
            check_out_submodules(
                self.mirror, workspace.source, source.fork, self._limits(), self.log
            )
        _record(workspace, _CHECKED_OUT, _files_in(workspace.source))
        return config

    def build(self, source: Source, config: Config) -> Build:
        workspace = self.workspace(source)
        is_built = workspace.built_mark.exists() and (workspace.root / _BUILT).exists()
        if is_built and not self._changed_since(source, _BUILT):
            return super().obtain(source)
        (workspace.root / _BUILT).unlink(missing_ok=True)
        for folder in workspace.root.glob("*/"):  # What the last build made beside the checkout.
            if folder != workspace.source:
                remove_tree(folder)
        if not source.fork:
            _write_runner(Venv(workspace, self.setup.base))
        names, edited = _recorded(workspace, _CHECKED_OUT), self.edited_files(source)
        build = super().build(source, replace(config, submodules=False))
        built = _record(workspace, _BUILT, names)
        # What the build itself rewrites, such as a version's file, is nobody's edit.
        unedited = built | {name: names[name] for name in edited}
        (workspace.root / _CHECKED_OUT).write_text(json.dumps(unedited))
        return build

    def _changed_since(self, source: Source, record: str) -> list[str]:
        workspace = self.workspace(source)
        then = _recorded(workspace, record)
        return sorted(name for name in then if _digest(workspace.source / name) != then[name])

    def _confinement(self, source: Source) -> Confinement:
        confinement = super()._confinement(source)
        root = self.folder / confinement.workspace.root.name.partition("-")[2]
        return replace(confinement, workspace=Workspace(root, source.subfolder))


def _write_runner(venv: Venv) -> None:
    """The base's own `ulpwatch` would not see the build, so the script has one of its own."""
    root, variables = venv.workspace.root, venv.variables({"PATH": ""})
    path = shlex.quote(f"{root / 'bin'}{os.pathsep}{variables.pop('PATH')}")
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    scripts = {
        root / RUNNER: f'{exports}export PATH={path}"$PATH"\nexec "$@"',
        root / "bin" / "ulpwatch": f'exec {shlex.quote(str(venv.python))} -P -m ulpwatch "$@"',
    }
    for script, text in scripts.items():
        script.parent.mkdir(exist_ok=True)
        script.write_text(f"#!/bin/sh\n{text}\n")
        script.chmod(0o755)


def _files_in(checkout: Path) -> Iterable[str]:
    for parent, folders, files in os.walk(checkout):
        folders[:] = (name for name in folders if name != ".git")
        yield from (str(Path(parent, name).relative_to(checkout)) for name in files)


def _record(workspace: Workspace, record: str, names: Iterable[str]) -> dict[str, str]:
    digests = {name: _digest(workspace.source / name) for name in names}
    (half := workspace.root / f"{record}.new").write_text(json.dumps(digests))
    half.replace(workspace.root / record)
    return digests


def _recorded(workspace: Workspace, record: str) -> dict[str, str]:
    digests: dict[str, str] = json.loads((workspace.root / record).read_text())
    return digests


def _digest(path: Path) -> str:
    if path.is_symlink() or not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
