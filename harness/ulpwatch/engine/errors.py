"""The ways in which a result ends early."""

from __future__ import annotations

import traceback

TRACEBACK_LIMIT = 4000


class Fault(Exception):
    """Something is wrong. `name` is the output, probe or stage, and the message is one sentence."""

    def __init__(self, name: str, sentence: str) -> None:
        super().__init__(sentence)
        self.name = name


class Unsupported(Exception):
    """The case cannot run in this mode or on this machine, through no fault of the kernel."""


def summary(error: BaseException, limit: int = 300) -> str:
    """An exception's type and the start of its message, on one line."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = " ".join(lines[:2])
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def trace(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))[-TRACEBACK_LIMIT:]
