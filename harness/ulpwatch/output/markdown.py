"""Writing Markdown for GitHub.

Whatever a commit or a person wrote is set as code, so it can neither link, mention nor format.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from ulpwatch.output.text import printable

#: GitHub takes 65,535 bytes in a check's summary and 65,536 characters in a comment.
MAX_BYTES = 60_000


def code(text: str, most: int = 500) -> str:
    text = printable(" ".join(text.split()))
    text = text if len(text) <= most else f"{text[:most]}…"
    return f"{_ticks(text, 1)} {text} {_ticks(text, 1)}" if "`" in text else f"`{text or ' '}`"


def fenced(text: str) -> str:
    return f"{_ticks(text, 3)}\n{printable(text)}\n{_ticks(text, 3)}"


def folded(title: str, items: Iterable[str]) -> str:
    """A list that opens on a click."""
    lines = "\n".join(f"- {item}" for item in items)
    return f"<details><summary>{title}</summary>\n\n{lines}\n\n</details>"


def within_limit(blocks: Iterable[str], rest: str) -> str:
    """Blocks are left out whole, so that none is left open. `rest` says where to find them."""
    kept, space = [], MAX_BYTES
    for block in blocks:
        if (space := space - len(block.encode()) - 2) < 0:
            kept.append(rest)
            break
        kept.append(block)
    return "\n\n".join(kept)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
