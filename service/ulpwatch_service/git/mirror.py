"""The server's bare copy of a project's repository."""

import fcntl
import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile

from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import GitError, git
from ulpwatch_service.git.failures import why_unreadable

#: The modes that git gives these two kinds of file.
SUBMODULE_MODE, LINK_MODE = "160000", "120000"

_HEAD = "refs/ulpwatch/head"
_FULL_SHA = re.compile(r"[0-9a-fA-F]{40}")
_SHORT_SHA = re.compile(r"[0-9a-fA-F]{4,39}")
# No ref's name holds these, and git would read them as an expression or a refspec.
_NOT_A_NAME = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{")
_LATEST_TIME = 253_402_214_400  # The last day of the year 9999.


class Unreachable(Refusal):
    """The repository could not be fetched."""


def under(subfolder: str, pattern: str) -> str:
    """A glob pattern from a subfolder, as one from the repository's root."""
    return f"{glob.escape(subfolder)}/{pattern}" if subfolder else pattern


@dataclass(frozen=True)
class CommitFacts:
    """What git says of one commit."""

    sha: str
    parent: str | None
    depth: int
    subject: str
    author: str
    committed_at: datetime


@dataclass(frozen=True)
class Relay:
    """Another mirror of a repository, and the variables with which git may read it.

    Attributes:
        has_lfs: It also tells Git LFS where to download the repository's files.
    """

    url: str
    variables: Mapping[str, str]
    has_lfs: bool = False


@dataclass(frozen=True)
class Mirror:
    """A local bare copy of one project's repository.

    Attributes:
        credentials: Gives the variables with which git may read `url`.
        relay: Where it fetches from, if not from `url`.
    """

    path: Path
    url: str
    credentials: Callable[[], Mapping[str, str]] = dict
    relay: Relay | None = None

    @contextmanager
    def updated(self) -> Iterator[None]:
        """Fetches, and keeps other fetches out until the block ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._remove_stale_locks()
            if not all((self.path / name).exists() for name in ("HEAD", "objects", "refs")):
                git("init", "--quiet", "--bare", "--template=", cwd=self.path)
            try:
                self._fetch("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            except GitError as error:
                how = " through the server" if self.relay else ""
                raise Unreachable(
                    f"cannot fetch {self.url}{how}: {why_unreadable(error)}"
                ) from None
            yield

    def obtain(self, sha: str) -> None:
        """Fetches only if the commit is missing, and pins it."""
        if not self._commit(sha):
            with self.updated():
                self.keep(self.resolve(sha))

    def held(self, name: str) -> str | None:
        """The commit that a full or short SHA names, if it is here already."""
        is_a_sha = _FULL_SHA.fullmatch(name) or _SHORT_SHA.fullmatch(name)
        return self._commit(name) if is_a_sha and not self.last_seen(name) else None

    def tips(self) -> dict[str, tuple[str, datetime]]:
        """Each branch's and tag's commit at the last fetch, and when it or its tag was made."""
        fields = "%(refname) %(creatordate:unix) %(objecttype)%(*objecttype)"
        fields += " %(objectname) %(*objectname)"
        listing = self._git("for-each-ref", f"--format={fields}", "refs/heads", "refs/tags")
        found = re.findall(r"^(\S+) (\d+) (?:tag)?commit (\w+) (\w*)$", listing, re.MULTILINE)
        return {ref: (peeled or sha, _moment(time)) for ref, time, sha, peeled in found}

    def is_cut_short(self, sha: str) -> bool:
        """Whether a commit's first-parent line ends only because the repository is shallow."""
        if not (boundary := self._boundary()):
            return False
        return self._git("rev-list", "--first-parent", "--max-parents=0", sha, "--") in boundary

    def fetch_pull(self, ref: str) -> None:
        """Tries to fetch a pull request's head. If that fails, its SHA can still be fetched."""
        if re.fullmatch(r"refs/pull/[0-9]+/head", ref):
            with suppress(GitError):
                self._fetch(ref)

    def is_on_a_branch(self, sha: str) -> bool:
        """Whether a branch or a tag contains the commit. Putting it there takes write access."""
        return bool(
            self._git("for-each-ref", "--count=1", f"--contains={sha}", "refs/heads", "refs/tags")
        )

    def resolve(self, name: str) -> str:
        """The SHA of the commit that a SHA, a branch, a tag or HEAD names."""
        if not _NOT_A_NAME.search(name) and (sha := self._look_up(name)):
            return sha
        if _SHORT_SHA.fullmatch(name) and "\n" in self._git("rev-parse", f"--disambiguate={name}"):
            raise Refusal(f"ambiguous commit {name!r}: give more of the SHA")
        raise Refusal(f"unknown commit {name!r}: {self.url} has no such SHA, branch or tag")

    def mainline(self, branch: str) -> list[str]:
        """The default branch's first-parent line, newest first."""
        tip = self._head() if branch == "HEAD" else self._commit(f"refs/heads/{branch}")
        if tip is None:
            raise Refusal(
                f"{self.url} has no branch {branch!r}; give the project another default branch"
            )
        return self._git("rev-list", "--first-parent", tip, "--").split()

    def merge_base(self, sha: str, mainline: list[str]) -> str | None:
        """Where a commit left the mainline, even if it has since been merged back."""
        try:
            base = self._git("merge-base", sha, mainline[0])
        except GitError:
            return None  # The histories are unrelated.
        if base != sha:
            return base
        ancestors = set(self._git("rev-list", sha, "--").split())
        return next((commit for commit in mainline if commit in ancestors), None)

    def keep(self, sha: str) -> CommitFacts:
        """Describes a commit, and pins it so that it outlives a force push."""
        self._git("update-ref", f"refs/ulpwatch/commits/{sha}", sha)
        depth = int(self._git("rev-list", "--first-parent", "--count", sha, "--")) - 1
        return self.describe_line(sha, depth, 1)[0]

    def describe_line(self, sha: str, depth: int, count: int) -> list[CommitFacts]:
        """Describes a commit of that depth and its first parents, `count` commits in all."""
        options = ("--first-parent", "--no-show-signature", "--format=%H%n%P%n%ct%n%an%n%s")
        lines = self._git("log", f"-{count}", *options, sha, "--").split("\n")
        commits = zip(*(lines[field::5] for field in range(5)), strict=True)
        return [
            CommitFacts(
                sha=found,
                parent=parents.partition(" ")[0] or None,
                depth=depth - behind,
                subject=subject[:500],
                author=author[:200],
                committed_at=_moment(time),
            )
            for behind, (found, parents, time, author, subject) in enumerate(commits)
        ]

    def changes(self, old: str, new: str, patterns: Sequence[str]) -> dict[str, str]:
        """The files that differ and match a glob pattern, if any is given, with their modes."""
        globs = [f":(glob){pattern}" for pattern in patterns]
        command = ("-c", "core.quotePath=false", "diff-tree", "-r", "--no-renames")
        fields = filter(None, self._git(*command, old, new, "--", *globs).split("\n"))
        return {line.partition("\t")[2]: line.split()[1] for line in fields}

    def diff(self, old: str, new: str, first: Sequence[str] = ()) -> str:
        """A summary by file, and then the patch. Both start with the paths in `first`."""
        with NamedTemporaryFile("w", encoding="utf-8") as order:
            order.writelines(re.sub(r"[][*?#\\]", r"\\\g<0>", path) + "\n" for path in first)
            order.flush()
            options = ("-r", "--stat", "--patch", "--find-renames", f"-O{order.name}")
            return self._git("diff-tree", *options, old, new, "--")

    def files(self, sha: str, patterns: Sequence[str]) -> dict[str, str]:
        """A commit's files that match a glob pattern, with their modes."""
        return self.changes(self._git("hash-object", "-t", "tree", os.devnull), sha, patterns)

    def last_seen(self, name: str) -> str | None:
        """The commit of a branch or a tag as of the last fetch."""
        refs = [f"refs/heads/{name}", f"refs/tags/{name}"]
        if name.startswith(("refs/heads/", "refs/tags/")):
            refs.append(name)
        for ref in refs:
            with suppress(GitError):  # Unlike rev-parse, show-ref takes only exact names.
                return self._commit(self._git("show-ref", "--verify", "--hash", "--", ref))
        return None

    def _look_up(self, name: str) -> str | None:
        if name == "HEAD":
            return self._head()
        if _FULL_SHA.fullmatch(name):
            if not self._commit(name):
                with suppress(GitError):  # It may be on no branch, as a detached HEAD is.
                    self._fetch(name.lower())
            return self._commit(name)
        if sha := self.last_seen(name):
            return sha
        if _SHORT_SHA.fullmatch(name):
            self._head()
            return self._commit(name)
        return None

    def _head(self) -> str | None:
        try:
            self._fetch(f"+HEAD:{_HEAD}")
        except GitError:
            return None  # It names a branch that has no commit yet.
        return self._commit(_HEAD)

    def _commit(self, name: str) -> str | None:
        try:
            return self._git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except GitError:
            return None

    def _fetch(self, *refspecs: str) -> None:
        depth = "--unshallow" if self._boundary() else "--update-shallow"
        options = ("--quiet", "--progress", "--prune", "--no-tags", depth)
        origin = self.relay or Relay(self.url, self.credentials())
        fetch = ("fetch", *options, "--", origin.url, *refspecs)
        git("--git-dir", str(self.path), *fetch, env=origin.variables, remote=True)
        self._rejoin_history()

    def _boundary(self) -> list[str]:
        """The commits whose parents git takes to be missing."""
        with suppress(FileNotFoundError):
            return (self.path / "shallow").read_text().split()
        return []

    def _rejoin_history(self) -> None:
        """A fetch copies a shallow repository's boundary, though the parents may be here."""
        boundary, file = self._boundary(), self.path / "shallow"
        cut = [sha for sha in boundary if not all(map(self._commit, self._true_parents(sha)))]
        if cut and cut != boundary:
            file.with_suffix(".lock").write_text("".join(f"{sha}\n" for sha in cut))
            file.with_suffix(".lock").replace(file)
        elif not cut:
            file.unlink(missing_ok=True)

    def _true_parents(self, sha: str) -> list[str]:
        header = self._git("cat-file", "commit", sha).partition("\n\n")[0]
        return re.findall(r"^parent (\w+)$", header, re.MULTILINE)

    def _remove_stale_locks(self) -> None:
        """Git writes here only under our own lock, so its locks are of one that was killed."""
        for stale in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
            stale.unlink(missing_ok=True)

    def _git(self, *arguments: str) -> str:
        return git("--git-dir", str(self.path), *arguments)


def _moment(seconds: str) -> datetime:
    return datetime.fromtimestamp(min(int(seconds or 0), _LATEST_TIME), UTC)
