"""Which place in the tests made a call, and a name for it that holds no line number."""

from __future__ import annotations

import ast
import itertools
import linecache
import re
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Literal

from ulpwatch.engine.recording.syntax.marks import label_of_call

#: Each call that leads to a comparison from the tests' own code, innermost first.
Site = tuple[tuple[int, int], ...]
#: A file, and a line's number in it.
Line = tuple[str, int]
_Role = Literal["test", "helper", "runner", "other"]

_COMPARES = re.compile(r"assert|close", re.IGNORECASE)
_GO_BETWEENS = ("contextlib", "torch._tensor", "torch.overrides", "torch.utils._device")
_TESTING_MODULE = re.compile(r"(^|[._])test(s|ing)?($|[._])|^ulpwatch\.engine\.")


class CallSites:
    """Tells the tests' calls from those that the package makes to validate its own inputs."""

    def __init__(self, is_test_code: Callable[[str], bool]) -> None:
        self._is_test_code = is_test_code
        # By id, as a code object is slow to hash. Holding it keeps its id from being used again.
        self._codes: dict[int, tuple[_Role, CodeType]] = {}
        self._names: dict[tuple[Site, str], str] = {}

    def find(self, frame: FrameType | None) -> Site:
        """Empty unless a test made the call, itself or through a library's testing helpers."""
        calls = []
        while frame is not None:
            code = frame.f_code
            role = (self._codes.get(id(code)) or self._classify(frame))[0]
            if role == "test":
                calls.append((id(code), frame.f_lasti))
            elif role == "runner" or (role == "other" and not calls):
                break
            frame = frame.f_back
        return tuple(calls)

    def name(self, site: Site, label: str = "") -> str:
        """Its outermost call that reads as a comparison, such as `assert_close(out, expected)`.

        Failing that, it is the `label` of the innermost operation, or the text of that call.
        """
        if (site, label) not in self._names:
            for depth, (code, offset) in reversed(list(enumerate(site))):
                name = label if label and not depth else _read_call(self._codes[code][1], offset)
                if _COMPARES.search(name.partition("(")[0]):
                    break
            self._names[site, label] = name
        return self._names[site, label]

    def lines(self, site: Site) -> tuple[Line, ...]:
        codes = ((self._codes[code][1], offset) for code, offset in site)
        return tuple((code.co_filename, _position(code, offset)[0] or 0) for code, offset in codes)

    def _classify(self, frame: FrameType) -> tuple[_Role, CodeType]:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        role: _Role = "other"
        if module.startswith(("_pytest.", "pluggy.")):
            role = "runner"
        elif self._is_test_code(code.co_filename):
            role = "test"
        elif (
            _TESTING_MODULE.search(module)
            or code.co_name.lstrip("_").startswith("assert")
            or module in _GO_BETWEENS
        ):
            role = "helper"
        self._codes[id(code)] = role, code
        return role, code


def _read_call(code: CodeType, offset: int) -> str:
    """The name of the function that an instruction calls, and its first two arguments."""
    first, last, start, end = _position(code, offset)
    lines = linecache.getlines(code.co_filename)[(first or 1) - 1 : last]
    try:
        raw = [line.encode() for line in lines]  # Columns count bytes.
        raw[-1] = raw[-1][:end]
        node = ast.parse(b"".join(raw)[start:].lstrip())
        call = next(one for one in ast.walk(node) if isinstance(one, ast.Call))
    except (IndexError, SyntaxError, ValueError, StopIteration):
        return f"{code.co_name}(…)"
    return label_of_call(call, code.co_name)


def _position(code: CodeType, offset: int) -> tuple[int | None, ...]:
    return next(itertools.islice(code.co_positions(), offset // 2, None))
