"""Tells which functions have run, on any thread, at no cost to those that are not watched.

A profiler or coverage.py would slow all of Dynamo and of Triton's interpreter by half or more, and
would miss a GPU's backward pass, which runs on a thread that Python did not start.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from types import CodeType

if sys.version_info >= (3, 12):
    #: Python sets 0 to 2 and 5 aside for debuggers, coverage, profilers and optimisers.
    _TOOL = 4

    class Functions:
        """Python reports each function's first start, until it is told to report it again."""

        def __init__(self) -> None:
            self._ran: list[CodeType] = []
            monitoring, ran = sys.monitoring, self._ran
            self._events = monitoring.events.PY_START | monitoring.events.PY_RESUME

            def started(code: CodeType, _offset: int) -> object:
                ran.append(code)
                return monitoring.DISABLE

            self.callbacks = (started,)
            if monitoring.get_tool(_TOOL) != "ulpwatch":
                monitoring.use_tool_id(_TOOL, "ulpwatch")
            for event in (monitoring.events.PY_START, monitoring.events.PY_RESUME):
                monitoring.register_callback(_TOOL, event, started)

        def watch(self, code: CodeType) -> None:
            sys.monitoring.set_local_events(_TOOL, code, self._events)

        def take(self) -> list[CodeType]:
            """Those that have run since this was last asked."""
            sys.monitoring.restart_events()
            ran = self._ran[:]
            del self._ran[: len(ran)]
            return ran

else:
    #: Where `co_warmup` lies in a code object: after the header, three pointers and the flags.
    _COUNTER = (
        tuple.__basicsize__ + 3 * ctypes.sizeof(ctypes.c_void_p) + ctypes.sizeof(ctypes.c_int)
    )
    _NOT_RUN = -64

    class Functions:
        """Python 3.11 has no `sys.monitoring`, but it counts each function's starts.

        The count goes up to 0, where Python specialises the bytecode and stops counting. So the
        plain bytecode is then put back. That release's layout of a code object will not change.
        """

        callbacks: tuple[Callable[..., object], ...] = ()

        def __init__(self) -> None:
            self._counters: list[tuple[ctypes.c_short, CodeType]] = []

        def watch(self, code: CodeType) -> None:
            counter = ctypes.c_short.from_address(id(code) + _COUNTER)
            _reset(counter, code)
            self._counters.append((counter, code))

        def take(self) -> list[CodeType]:
            """Those that have run since this was last asked."""
            ran = [pair for pair in self._counters if pair[0].value != _NOT_RUN]
            for counter, code in ran:
                _reset(counter, code)
            return [code for _, code in ran]

    def _reset(counter: ctypes.c_short, code: CodeType) -> None:
        if counter.value == 0:
            plain = code.co_code
            (ctypes.c_char * len(plain)).from_address(id(code) + CodeType.__basicsize__).raw = plain
        counter.value = _NOT_RUN
