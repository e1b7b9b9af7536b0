"""The names of the modes and the probes. Each is the module of that name in its engine folder."""

import difflib
from collections.abc import Iterable

MODES = ("eager", "compile", "export", "export_strict", "joint", "executorch", "aoti")
#: For these, Inductor's slow start-up is done once, ahead of the engines. It only saves time.
INDUCTOR_MODES = frozenset({"compile", "aoti"})

# Those that are least likely to crash the process come first.
PROBES = (
    "mutation",
    "repeat",
    "memory",
    "nan",
    "magnitude",
    "gradients",
    "gradcheck",
    "layout",
    "opcheck",
    "stream",
)


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    """A sentence for a name that is not among `known`, with the likeliest one meant."""
    names = list(known)
    if close := difflib.get_close_matches(str(name).lower(), names, n=1):
        return f"unknown {what} {name!r}; did you mean {close[0]!r}?"
    return f"unknown {what} {name!r}; choose from {', '.join(names)}"
