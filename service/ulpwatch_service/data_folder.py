"""The server's data folder: who holds it, its admin token and the address that it is served at."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ulpwatch_service.errors import Refusal

#: With fewer bytes free than this, a disk counts as full.
_LEAST_FREE = 8 * 2**20


def is_disk_full(path: Path) -> bool:
    """Whether the disk of a path, which may not exist yet, lacks space or inodes."""
    disk = os.statvfs(next(folder for folder in (path, *path.parents) if folder.exists()))
    lacks_space = disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_FREE
    return bool(lacks_space or (disk.f_files and not disk.f_favail))


class FolderInUse(Refusal):
    """Another process is using the data folder."""


@dataclass(frozen=True)
class DataFolder:
    """The folder in which a server or a worker keeps its files."""

    path: Path

    @property
    def token_file(self) -> Path:
        return self.path / "admin-token"

    @property
    def url_file(self) -> Path:
        return self.path / "url"

    @property
    def caches(self) -> Path:
        return self.path / "caches"

    def mirror(self, project_folder: str) -> Path:
        return self.path / "mirrors" / f"{project_folder}.git"

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Creates the folder if need be, and keeps a second server out of it."""
        try:
            if not self.path.is_dir():
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.path / ".gitignore").write_text("*\n")
            lock = (self.path / "lock").open("w")
        except OSError as error:
            raise Refusal(f"cannot use the data folder {self.path}: {error.strerror}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                where = f", at {url}" if (url := self.read_url()) else ""
                raise FolderInUse(
                    f"another server is using the data folder {self.path}{where}; "
                    "stop it, or choose another folder with --data"
                ) from None
            yield

    def ensure_token(self) -> str:
        """The admin token, made on first use, in a file that only its owner can read."""
        if token := self.read_token():
            self.token_file.chmod(0o600)
            return token
        token = f"ulpw_{secrets.token_urlsafe(32)}"
        self.token_file.unlink(missing_ok=True)
        descriptor = os.open(self.token_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            file.write(token + "\n")
        return token

    def read_token(self) -> str | None:
        return _read_line(self.token_file)

    def read_url(self) -> str | None:
        return _read_line(self.url_file)


def _read_line(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from None
