"""The names of the modes, probes and derivations. Each is a module in its engine folder."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

MODES = ("eager", "compile", "export", "export_strict", "joint", "executorch", "aoti", "sanitize")
DEVICES = ("cpu", "cuda")
#: Stands for the mode in the result of a project's own pytest test.
PYTEST = "pytest"
#: The modes that the calls which tests make are checked in, if the config names them.
CALL_MODES = ("eager", "compile", "export", "export_strict")
#: The one variant of such a call in a mode that traces it.
AS_CALLED = "as called"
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
    "batch",
    "opcheck",
    "stream",
)

#: The kinds of derived input. When one input combines several, they are applied in this order.
DERIVATIONS = (
    "parameter",
    "option",
    "extent",
    "size",
    "broadcast",
    "optional",
    "value",
    "integer",
    "target",
    "rank",
    "dtype",
    "gradient",
    "loss_scale",
    "stride",
    "autotune",
    "steps",
    "alias",
)
#: How many derived inputs are tried: the values of `explore`.
DEPTHS = ("off", "quick", "deep")


def file_of_test(node_id: str) -> str:
    return node_id.partition("::")[0]


def without_parameters(name: str) -> str:
    """A test's function, or a case's check. The path of a test's file may hold a bracket too."""
    file = file_of_test(name) if is_test(name) else ""
    return file + name.removeprefix(file).partition("[")[0]


def skipped_with(test: str, skipped: Mapping[str, str]) -> str:
    """Why a test's whole file or folder was skipped, if it is among `skipped`."""
    file = PurePosixPath(file_of_test(test))
    places = map(str, (file, *file.parents)) if skipped else ()
    return next((skipped[place] for place in places if place in skipped), "")


def is_test(name: str) -> bool:
    """Whether a case or a check is a pytest test or a file of them, and not from a suite."""
    return bool(re.match(r"[^\[]*(/|\.\w+::|\.py$)", name))


def is_op(check: str) -> bool:
    """Whether a check is an op that tests call. The name of a suite's check has no dot."""
    return "." in check and not is_test(check)


def call_of_case(name: str) -> tuple[str, str] | None:
    """The op and the test, if a case is a test's call of an op."""
    found = re.fullmatch(r"([^\[]+)\[test=(.*)\]", name, re.DOTALL)
    return (found[1], found[2]) if found and is_op(found[1]) else None


def its_test(name: str) -> str:
    """The test that a case is, or that makes its call. It is empty for a case of a suite."""
    if call := call_of_case(name):
        return call[1]
    return name if is_test(name) else ""


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    """A sentence for a name that is not among `known`, with the likeliest one meant."""
    names = list(known)
    if close := difflib.get_close_matches(str(name).lower(), names, n=1):
        return f"unknown {what} {name!r}; did you mean {close[0]!r}?"
    return f"unknown {what} {name!r}; choose from {', '.join(names)}"


def kernels_of(direction: str) -> str:
    """The name of the timing of a direction's kernels, apart from the call around them."""
    return f"{direction} kernels"


def call_of(timing: str) -> str:
    """The direction that a timing belongs to: "forward" or "backward"."""
    return timing.removesuffix(" kernels")
