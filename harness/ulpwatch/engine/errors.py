"""The ways in which a result ends early."""

from __future__ import annotations

import re
import traceback
from collections.abc import Sequence

TRACEBACK_LIMIT = 4000

# Torch appends dozens of C++ frames to some messages, and Dynamo quotes them with `\n` spelt out.
_BREAK = r"(?:\n|\\n)"
_TORCH_FRAME = re.compile(
    rf"{_BREAK}(?:frame #\d+: [^\n\\]*/(?:libtorch|libc10|libpython|libc\.|python)[^/\n\\]*\)"
    r"|<omitting python frames>)"
)
_ORIGIN = re.compile(rf"{_BREAK}Exception raised from .*", re.DOTALL)
_DYNAMO_ARGUMENTS = re.compile(r"\(\*\(.*?\), \*\*\{.*?\}\): got ")


class Fault(Exception):
    """Something is wrong. `name` is the output, probe or stage, and the message is one sentence.

    `parts` are finer names, by which a known failure is told from a new one of the same probe.
    """

    def __init__(self, name: str, sentence: str, parts: Sequence[str] = ()) -> None:
        super().__init__(sentence)
        self.name, self.parts = name, parts


class Unsupported(Exception):
    """The case cannot run in this mode or on this machine, through no fault of the kernel."""


class NotDerivable(Unsupported):
    """The input would be illegal, too large or pointless, so it is not tried."""


class TooCostly(Unsupported):
    """The op would need far more memory for the input than its case does, so it is left out."""


def summary(error: BaseException, limit: int = 300) -> str:
    """An exception's type and the start of its message, on one line."""
    message = _DYNAMO_ARGUMENTS.sub("(…): got ", _ORIGIN.sub("", str(error)))
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    text = " ".join(lines[:2])
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def trace(error: BaseException) -> str:
    """Its end. Of C++ frames only an extension's stay, or torch's would push out all else."""
    return _TORCH_FRAME.sub("", "".join(traceback.format_exception(error)))[-TRACEBACK_LIMIT:]
