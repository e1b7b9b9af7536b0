"""Reading commits and the working tree from the user's repository, which is never changed."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

#: A hook sets these, and they would lead a command in a copy to the user's own repository.
REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"),
    "GIT_PREFIX",
)
#: The user's settings must neither thin out a copy nor run anything for it.
_SETTINGS = (
    *("core.sparseCheckout=false", "core.splitIndex=false", "core.fsmonitor=false"),
    *("submodule.recurse=false", f"core.hooksPath={os.devnull}"),
)
#: What the user's own builds and runs leave. In a copy, it could stand in for an edited source.
_PRODUCTS = (
    *("build/", "dist/", "*.egg-info/", "*.so", "*.o", "__pycache__/", ".pytest_cache/"),
    *(".hypothesis/", ".ulpwatch*/", ".venv/", "venv/"),
)


class GitError(Exception):
    """The message is git's own."""


@dataclass(frozen=True)
class Repository:
    """A clone with a working tree, whose outermost folder is `top`."""

    top: Path

    @classmethod
    def around(cls, folder: Path) -> Repository:
        return cls(Path(_git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")))

    @property
    def is_shallow(self) -> bool:
        return self._place("shallow").exists()

    def git(self, *arguments: str) -> str:
        return _git(self.top, *arguments)

    def commit_of(self, name: str) -> str | None:
        try:
            # In two steps, as a suffix would become part of the search in `:/text`.
            found = _git(self.top, "rev-parse", "--verify", "--end-of-options", name).strip()
            sha = _git(self.top, "rev-parse", "--verify", f"{found}^{{commit}}").strip()
        except GitError:
            return None
        return sha if sha.isalnum() else None

    def read(self, sha: str, file: Path) -> bytes | None:
        with suppress(GitError):
            return os.fsencode(_git(self.top, "cat-file", "blob", f"{sha}:{file.as_posix()}"))
        return None

    def export(self, sha: str, target: Path, fetches_submodules: bool) -> None:
        """Checks a commit out, with the submodules that the working tree has, or else fetched."""
        self._lend_history(sha, target)
        # It runs in the user's repository, which knows where to get large or missing files.
        index = target / ".git" / "index"
        _git(self.top, f"--work-tree={target}", "read-tree", "--reset", "-u", sha, index=index)
        for line in _git(self.top, "ls-tree", "-rz", sha).split("\0"):
            if not line.startswith("160000 "):
                continue
            facts, _, name = line.partition("\t")
            inner, commit = Repository(self.top / name), facts.split()[2]
            is_here = (inner.top / ".git").exists()
            if is_here and inner.commit_of(commit):
                inner.export(commit, target / name, fetches_submodules)
            elif is_here or fetches_submodules:
                _git(target, "submodule", "update", "--init", "--recursive", "--", name)

    def working_files(self, under: Path = Path()) -> Iterator[str]:
        """Those that git does not ignore, tracked or not, with those of submodules."""
        skipped = (f"--exclude={pattern}" for pattern in _PRODUCTS)
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", *skipped)
        names = _git(self.top, *listing, "--", f":(literal){under}").split("\0")
        for name in dict.fromkeys(filter(None, names)):
            path = self.top / name
            if path.is_symlink() or path.is_file():
                yield name
            elif (path / ".git").exists():
                yield from (str(Path(name, x)) for x in Repository(path).working_files())

    def lend_working_history(self, target: Path) -> None:
        """Makes a copy of the working tree a repository at the same commit, with the same index."""
        if (sha := self.commit_of("HEAD")) is None:
            return
        self._lend_history(sha, target)
        entries = _git(self.top, "ls-files", "-z", "--stage")
        _git(target, "update-index", "-z", "--index-info", input=entries)
        for line in entries.split("\0"):
            name = line.partition("\t")[2]
            if line.startswith("160000 ") and (self.top / name / ".git").exists():
                Repository(self.top / name).lend_working_history(target / name)

    def _lend_history(self, sha: str, target: Path) -> None:
        """Builds ask git for their version. `git clone` cannot share a shallow clone's objects."""
        target.mkdir(parents=True, exist_ok=True)
        hashing = _git(self.top, "rev-parse", "--show-object-format").strip()
        _git(target, "init", "--quiet", "--template=", f"--object-format={hashing}")
        tags = _git(self.top, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        objects = self._place("objects")
        files = {"HEAD": f"{sha}\n", "packed-refs": tags, "objects/info/alternates": f"{objects}\n"}
        for name, text in files.items():
            (target / ".git" / name).write_bytes(os.fsencode(text))
        if self.is_shallow:
            shutil.copyfile(self._place("shallow"), target / ".git" / "shallow")
        with suppress(GitError):  # A submodule's address may be relative to this one.
            origin = _git(self.top, "config", "remote.origin.url").strip()
            _git(target, "config", "--", "remote.origin.url", origin)

    def _place(self, name: str) -> Path:
        return self.top / _git(self.top, "rev-parse", "--git-path", name).removesuffix("\n")


def _git(folder: Path, *arguments: str, index: Path | None = None, input: str = "") -> str:
    env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    done = subprocess.run(
        ["git", *settings, *arguments],
        cwd=folder,
        env=env,
        input=os.fsencode(input),
        capture_output=True,
        check=False,
    )
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip())
    return os.fsdecode(done.stdout)
