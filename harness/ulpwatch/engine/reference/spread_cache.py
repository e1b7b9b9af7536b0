"""Keeps the spreads of a sample on disk, so that the next commit need not compute them again.

The key holds no source code, which could not show that a helper or a library is unchanged. It holds
what the reference does now: its bits in fp64 on the inputs, and on both sides of a perturbation.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.tensors import as_bytes, digest

_MOST_ELEMENTS = 2**20


def entry(evidence: Iterable[Any]) -> Path:
    """It lies in Inductor's cache, which a worker keeps for each project and limits in size."""
    own = Path(tempfile.gettempdir(), f"ulpwatch_{os.getuid()}")
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or own
    return Path(folder, "ulpwatch-spreads", digest([_method(), torch.__version__, *evidence]))


def load(path: Path, like: Sequence[Tensor]) -> list[Tensor] | None:
    """A spread for each of `like`, or None if the entry is missing or damaged."""
    sizes = [x.numel() for x in like]
    with suppress(OSError):
        data = path.read_bytes()
        check, body = data[:4], bytearray(data[4:])
        if body and len(body) == 8 * sum(sizes) and check == zlib.crc32(body).to_bytes(4):
            path.touch()
            parts = torch.frombuffer(body, dtype=torch.float64).split(sizes)
            return [part.view(x.shape).to(x.device) for part, x in zip(parts, like, strict=True)]
    return None


def save(path: Path, spreads: Sequence[Tensor]) -> None:
    if 0 < sum(x.numel() for x in spreads) <= _MOST_ELEMENTS:
        body = as_bytes(torch.cat([x.reshape(-1) for x in spreads]))
        with suppress(OSError):  # A cache that cannot be written only costs time.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(zlib.crc32(body).to_bytes(4) + body)


@cache
def _method() -> str:
    """A hash of the code that computes spreads."""
    engine = Path(__file__).parents[1]
    files = sorted(
        x for name in ("reference", "calls", "cases") for x in engine.glob(f"{name}/*.py")
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
