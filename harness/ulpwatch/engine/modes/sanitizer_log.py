"""Reads what compute-sanitizer printed, and finds the source lines that it names."""

from __future__ import annotations

import glob
import re
from dataclasses import dataclass
from pathlib import Path

_PREFIX = re.compile(r"^=========(?: |$)", re.MULTILINE)
_SUMMARY = re.compile(r"(?:ERROR SUMMARY: |RACECHECK SUMMARY: .*\()(\d+) error")
_PLACE = re.compile(r" in (\S+\.\w+):(\d+)")
#: A kernel's arguments, and the offset of an instruction in it.
_NOISE = re.compile(r"(?:\([^()]*\))?\+0x[0-9a-f]+")
#: The tool says this of itself, and not of a kernel.
_TROUBLE = re.compile(
    r"(?:Error|Warning): (?!Race reported|Potential)(.*)|(Internal Sanitizer Error.*)"
)
#: The tool says this of any process that dies, also of one that it could not attach to.
_DEATH = re.compile(r"(?:Error|Warning): (?:process didn't|Process terminated)")
_LONGEST_SENTENCE, _MOST_SHOWN = 400, 3


@dataclass(frozen=True)
class Complaint:
    """One error or warning, as its lines."""

    lines: tuple[str, ...]

    @property
    def sentence(self) -> str:
        text = " ".join(_NOISE.sub("", line).strip() for line in self.lines[:2])
        return text.removeprefix("Error: ").removeprefix("Warning: ")[:_LONGEST_SENTENCE]

    @property
    def places(self) -> tuple[tuple[str, str], ...]:
        """Each file and line number that it names."""
        return tuple(dict.fromkeys(_PLACE.findall("\n".join(self.lines))))


class SanitizerLog:
    """One tool's log.

    Attributes:
        errors: One for each place in the source, however many threads went wrong there.
        trouble: Why the tool could not check the program, if it says so.
        has_summary: Whether the tool ran to its end.
    """

    def __init__(self, text: str) -> None:
        own = "\n".join(line for line in text.splitlines() if _PREFIX.match(line))
        blocks = re.findall(r"^\S.*(?:\n +\S.*)*", _PREFIX.sub("", own), re.MULTILINE)
        distinct = {Complaint(tuple(block.splitlines())).sentence: block for block in blocks[::-1]}
        found = [Complaint(tuple(b.splitlines())) for b in blocks if b in distinct.values()]
        found = [one for one in found if not _DEATH.match(one.lines[0])]
        troubles = [match for one in found if (match := _TROUBLE.match(one.lines[0]))]
        self.trouble = next((match[1] or match[2] for match in troubles), "")
        found = [one for one in found if len(one.lines) > 1 and not _TROUBLE.match(one.lines[0])]
        self.warnings = [one for one in found if one.lines[0].startswith("Warning")]
        self.errors = [one for one in found if one not in self.warnings]
        summary = _SUMMARY.search(own)
        self.has_summary = summary is not None
        if summary and int(summary[1]) and not self.errors and not self.trouble:
            self.errors = [Complaint((f"it counts {summary[1]} errors", *own.splitlines()[1:]))]

    def explain(self, root: Path) -> str:
        """The first errors, each followed by the lines under `root` that it names."""
        blocks = []
        for error in self.errors[:_MOST_SHOWN]:
            quoted = [
                f"{path.relative_to(root)}:{number}: {line.strip()}"
                for name, number in error.places
                for path in _files_named(root, name)[:1]
                for line in path.read_text(errors="replace").split("\n")[int(number) - 1 :][:1]
            ]
            hint = [] if error.places else ["Build with nvcc -lineinfo to have source lines named."]
            blocks.append("\n".join([*error.lines[:8], *quoted, *hint]))
        return "\n\n".join(blocks)


def _files_named(root: Path, name: str) -> list[Path]:
    """The tool gives only a file's name, so files of that name that differ cannot be told apart."""
    paths = [path for path in root.rglob(glob.escape(Path(name).name)) if path.is_file()]
    alike = len({path.read_bytes() for path in paths}) == 1
    return sorted(paths, key=lambda path: len(path.parts)) if alike else []
