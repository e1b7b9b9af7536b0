"""Tells a check or a test that does not fit the code from one whose op is wrong.

One commit's checks may run on another commit's code, where a name or a parameter is missing.
"""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable
from types import FrameType

from ulpwatch.engine.errors import Fault

#: Python, pybind11 and torch have no type of exception for arguments that a function cannot take.
_WRONG_ARGUMENTS = re.compile(
    r"\(\) (takes .*arguments?|missing \d+ required|got an unexpected keyword|got multiple values"
    r"|got some positional-only|received an invalid combination)"
    r"|incompatible (function|constructor) arguments"
    r"|\sDeclaration: \w+::|failed to match any schema"
)
_GO_BETWEENS = frozenset({"torch", "_pytest", *sys.stdlib_module_names})


def is_unfit(error: BaseException, is_own: Callable[[str], bool]) -> bool:
    """`is_own` says whether a file holds the code of checks or tests."""
    while isinstance(error, Fault) and error.__cause__:
        error = error.__cause__
    frames = reversed([frame for frame, _ in traceback.walk_tb(error.__traceback__)])
    for frame in frames:
        if frame.f_globals.get("__tracebackhide__"):  # A wrapper that only passes a call on.
            continue
        if is_own(frame.f_code.co_filename):
            return _lacks_a_name(error) or _has_wrong_arguments(error)
        if _package(frame) == "ulpwatch" and not frame.f_locals.get("__tracebackhide__"):
            return _has_wrong_arguments(error)
        if not _is_go_between(frame):
            break
    return False


def _lacks_a_name(error: BaseException) -> bool:
    # An op that gives None for a tensor or a gradient is wrong.
    is_of_none = str(error).startswith("'NoneType' object")
    return isinstance(error, ImportError | AttributeError | NameError) and not is_of_none


def _has_wrong_arguments(error: BaseException) -> bool:
    return isinstance(error, TypeError | RuntimeError) and bool(_WRONG_ARGUMENTS.search(str(error)))


def _is_go_between(frame: FrameType) -> bool:
    """Whether it only looks up a name or passes on a call. Backward's arguments are autograd's."""
    name = frame.f_code.co_name
    passes_on = _package(frame) in _GO_BETWEENS and not name.endswith("backward")
    return passes_on or name == "__getattr__" or _package(frame) == "ulpwatch"


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
