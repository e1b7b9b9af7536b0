"""Telling a fault of the machine, its network or its installation from a fault of the commit.

Tools tell the two apart only in their words. In doubt it is the machine's: that costs a retry, and
ends as `error`, which is no more green than `fail` is.
"""

import re
from dataclasses import dataclass
from typing import Literal

Part = Literal["disk", "machine", "installation", "network"]

_TOOLS = r"(g?cc|[cg]\+\+|clang(\+\+)?|nvcc|hipcc|ld|make|cmake|ninja|git)"
_WORDS: dict[Part, tuple[str, ...]] = {
    "disk": ("No space left on device", "Disk quota exceeded"),
    "machine": (
        "Input/output error|Stale file handle|Too many open files in system",
        "Killed signal terminated program|[Ff]ork: (Cannot allocate|Resource temporarily)",
        "uncorrectable ECC error|busy or unavailable|CUDA driver initialization failed",
        "Driver/library version mismatch|unsupported display driver",
        "^bwrap: ",
    ),
    "installation": (
        rf"[ /]{_TOOLS}: (command )?not found",
        rf"command '\S*\b{_TOOLS}' failed: No such file",
        rf"No such file or directory: '(\S*/)?{_TOOLS}'",
        r"No working C\+\+ compiler|Ninja is required|Python\.h: No such file",
        "CUDA_HOME environment variable is not set",
    ),
    "network": (
        "[Cc]ould not resolve (host|proxy)|failure in name resolution|Name or service not known",
        "Connection (refused|reset by peer|timed out)|Network is unreachable|No route to host",
        "Failed to connect to|Couldn't connect to server|Read timed out|CERTIFICATE_VERIFY_FAILED",
        r"too many (429|5\d\d) error|(HTTP [Ee]rror|returned error:|ERROR) (429|5\d\d)\b",
    ),
}
_PATTERNS = {part: re.compile("|".join(words), re.MULTILINE) for part, words in _WORDS.items()}


@dataclass(frozen=True)
class MachineFault:
    """A line of output that blames a part of the worker."""

    part: Part
    line: str

    def __str__(self) -> str:
        return f"The worker's {self.part} failed: {self.line}"


def machine_faults(output: str) -> dict[Part, MachineFault]:
    """The first line that blames each part."""
    faults: dict[Part, MachineFault] = {}
    for part, pattern in _PATTERNS.items():
        if found := pattern.search(output):
            before = output[: found.start()].rpartition("\n")[2][-200:]
            after = output[found.start() :].partition("\n")[0][:200]
            faults[part] = MachineFault(part, (before + after).strip())
    return faults
