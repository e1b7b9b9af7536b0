"""A worker's calls travel compressed and in pieces, so that no proxy's body limit stops one."""

import gzip
import tempfile
import threading
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ulpwatch_service.errors import Refusal

#: Twice the most that a worker reads of a report.
MAX_BODY_BYTES = 2**30
#: A body may unpack to so many times its size. Gzip can do 1,000, which would let a small request
#: fill the server's memory. Reports do about 13.
_MAX_RATIO = 32
#: A worker has given up on a call long before this.
_ABANDONED_AFTER_SECONDS = 1800


def pack(body: bytes) -> bytes:
    """A body always gives the same bytes, so an upload that was cut off can go on.

    One that compresses better than `unpack` allows is padded with zeros.
    """
    return gzip.compress(body, 6, mtime=0).ljust(len(body) // _MAX_RATIO + 1, b"\0")


def unpack(packed: bytes) -> bytes:
    limit, inflater = min(_MAX_RATIO * len(packed), MAX_BODY_BYTES), zlib.decompressobj(wbits=31)
    try:
        body = inflater.decompress(packed, limit + 1)
    except zlib.error:
        raise Refusal("the body is not gzip") from None
    if len(body) > limit:
        raise Refusal(f"the body unpacks to more than {limit:,} bytes")
    if not inflater.eof:
        raise Refusal("the body's gzip is cut short")
    return body


@dataclass(frozen=True)
class Piece:
    """Part of a packed body, which has `size` bytes and the hash `digest`."""

    digest: str
    size: int
    offset: int
    content: bytes


@dataclass
class _Upload:
    digest: str
    file: IO[bytes]
    touched_at: float = 0.0


@dataclass(frozen=True)
class Uploads:
    """The bodies that have partly arrived, in files with no name in `folder`.

    A restart loses them. The worker is then told that nothing has arrived, and starts again.
    """

    folder: Path
    _unfinished: dict[str, _Upload] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, call: str, piece: Piece) -> bytes | int:
        """The packed body once it is whole, and until then how many of its bytes have arrived.

        A call has one upload at a time, so one with another body replaces it.
        """
        if not 0 <= piece.offset <= piece.size - len(piece.content):
            raise Refusal("the piece does not lie within its body")
        if piece.size > MAX_BODY_BYTES:
            raise Refusal(f"the body is over {MAX_BODY_BYTES // 2**20} MiB")
        if len(piece.content) == piece.size:
            return piece.content
        with self._lock:
            file = self._file_for(call, piece.digest)
            if file.tell() == piece.offset:
                file.write(piece.content)
            if file.tell() < piece.size:
                return file.tell()
            del self._unfinished[call]
        with file:
            file.seek(0)
            return file.read()

    def _file_for(self, call: str, digest: str) -> IO[bytes]:
        for other, upload in list(self._unfinished.items()):
            is_abandoned = time.monotonic() - upload.touched_at > _ABANDONED_AFTER_SECONDS
            if is_abandoned or (other == call and upload.digest != digest):
                self._unfinished.pop(other).file.close()
        if call not in self._unfinished:
            file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
            self._unfinished[call] = _Upload(digest, file)
        self._unfinished[call].touched_at = time.monotonic()
        return self._unfinished[call].file
