"""The words for a report's notes on kernels, in a terminal, in Markdown and on a page."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ulpwatch.report import KernelNote, KernelNoteKind

#: A commit that adds a back end adds hundreds of kernels.
_MOST_LISTED = 15
#: The heading of each kind of note, and what it means.
_WORDS: dict[KernelNoteKind, tuple[str, str]] = {
    "not called": (
        "Kernels that are no longer called",
        "These results called them on the baseline, and call none of the package's kernels in "
        "their place. The op may have fallen back to PyTorch.",
    ),
    "spills": (
        "New register spills",
        "These keep more in local memory than on the baseline, which often makes a kernel slower.",
    ),
    "unreached": (
        "Changed kernels that nothing reaches",
        "No check or test was seen to reach these, so the verdict says nothing of them.",
    ),
}


class Group(NamedTuple):
    """The first few notes of one kind. `more` counts the rest."""

    heading: str
    meaning: str
    notes: Sequence[KernelNote]
    more: int

    def lines(self, quoted: Callable[[str], str]) -> Iterator[str]:
        """`quoted` is applied to all that a commit could have written."""
        for note in self.notes:
            line = quoted(note.kernel)
            if note.change:
                line += f": {note.change}"
            if note.case:
                line += f", for {quoted(note.case)} in {quoted(note.mode)}"
            yield f"{line} and {note.others:,} more" if note.others else line
        if self.more:
            yield f"and {self.more:,} more"


def grouped(notes: Sequence[KernelNote], most: int = _MOST_LISTED) -> Iterator[Group]:
    for kind, words in _WORDS.items():
        if own := [note for note in notes if note.kind == kind]:
            yield Group(*words, own[:most], len(own[most:]))
