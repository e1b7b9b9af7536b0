"""The lines that would accept a report's losses, for the terminal, GitHub and the page alike."""

from __future__ import annotations

import json
from collections.abc import Iterable

from ulpwatch.output.text import printable
from ulpwatch.report import Result
from ulpwatch.verdict.acceptance import keys_to_accept

HOW = (
    "If a loss is meant, end ulpwatch.toml with its line, and put your reason in the quotes. "
    "Leave out the heading if it is there already, and replace any line with the same key. "
    "In pyproject.toml, the heading is [tool.ulpwatch.accepted]."
)
_SHOWN = 40


def lines_to_paste(results: Iterable[Result]) -> str:
    """It is empty if no line could accept anything."""
    if not (keys := keys_to_accept(results)):
        return ""
    quoted = (json.dumps(key, ensure_ascii=printable(key) != key) for key in keys[:_SHOWN])
    lines = ["[accepted]", *(f'{key} = ""' for key in quoted)]
    if keys[_SHOWN:]:
        lines.append(f"# The next run names more of the {len(keys) - _SHOWN:,} others.")
    return "\n".join(lines)
