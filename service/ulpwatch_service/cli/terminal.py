"""Printing what a server sent."""

from typing import Any


def say(text: str) -> None:
    """A commit's message or a suite's error must not steer the terminal."""
    print("".join(c if c.isprintable() or c in "\n\t" else "?" for c in text), flush=True)


def say_result(result: Any) -> None:
    say(f"\n{result['case']} in {result['mode']}: {result['reason']}\n  {result['command']}")
