"""The person at the terminal: printing what a server sent, and naming them to it."""

import getpass
from typing import Any

from ulpwatch.codec import clean_text
from ulpwatch.output.text import printable
from ulpwatch_service.errors import Refusal


def decider(by: str | None) -> str:
    try:
        return clean_text(by or getpass.getuser())
    except (KeyError, OSError):
        raise Refusal("this user has no name; give one with --by") from None


def say(text: str) -> None:
    """Prints text from a server, without the control characters that could steer the terminal."""
    print(printable(text), flush=True)


def say_result(result: Any) -> None:
    say(f"\n{result['case']} in {result['mode']}: {result['reason']}\n  {result['command']}")
