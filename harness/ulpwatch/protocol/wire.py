"""Writes a message as one line of JSON, and reads it back."""

from __future__ import annotations

import json
from dataclasses import is_dataclass
from typing import Any

from ulpwatch import codec
from ulpwatch.protocol import common, suites, tests

_KINDS: dict[str, Any] = {
    name: kind
    for module in (common, suites, tests)
    for name, kind in vars(module).items()
    if is_dataclass(kind)
}
_ENCODER = json.JSONEncoder(default=vars, check_circular=False)


def encode(message: object) -> bytes:
    return _ENCODER.encode([type(message).__name__, message]).encode() + b"\n"


def decode(line: bytes) -> object:
    name, data = json.loads(line)
    return codec.from_data(_KINDS[name], data)
