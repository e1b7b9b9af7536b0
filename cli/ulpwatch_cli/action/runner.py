"""Talking to GitHub's runner: by workflow commands, and by the files that it gives each step."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ulpwatch.output.text import printable

#: What is written to these files becomes outputs, a summary, or later steps' environment.
_FILES = ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE")
_IN_A_MESSAGE = {ord("%"): "%25", ord("\n"): "%0A"}
_IN_A_PROPERTY = _IN_A_MESSAGE | {ord(":"): "%3A", ord(","): "%2C"}


def command(name: str, message: str, **properties: object) -> str:
    """One line, whatever the texts hold. An empty property is left out."""
    listed = ",".join(
        f"{key}={printable(str(value)).translate(_IN_A_PROPERTY)}"
        for key, value in properties.items()
        if value
    )
    return f"::{f'{name} {listed}'.strip()}::{printable(message).translate(_IN_A_MESSAGE)}"


def set_outputs(**outputs: object) -> None:
    end = secrets.token_hex(16)
    _append("GITHUB_OUTPUT", "".join(f"{k}<<{end}\n{v}\n{end}\n" for k, v in outputs.items()))


def add_to_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


@contextmanager
def ignoring_commands() -> Iterator[None]:
    """Meanwhile the runner obeys nothing that is printed, and no child is told of the step's files.

    The runner reads its two streams in no fixed order, so from now on everything goes to one.
    """
    token = secrets.token_hex(16)
    files = {name: os.environ.pop(name) for name in _FILES if name in os.environ}
    print(command("stop-commands", token), flush=True)
    os.dup2(1, 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        print(f"\n{command(token, '')}", flush=True)
        os.environ.update(files)


def _append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)
