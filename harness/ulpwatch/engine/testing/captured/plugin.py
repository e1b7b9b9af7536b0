"""The pytest plugin that notes which ops each test calls, and later checks some of those calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import pytest

from ulpwatch.engine.channel import Channel
from ulpwatch.engine.kernels.calls import Kernels
from ulpwatch.engine.kernels.package import Package
from ulpwatch.engine.recording.items import Versions
from ulpwatch.engine.recording.rerun import Reruns, Wrapper
from ulpwatch.engine.testing.captured.reach import Reached
from ulpwatch.protocol.common import DeviceLost, Stage
from ulpwatch.protocol.tests import CheckCall, CheckedCall
from ulpwatch.reach import OpCalls


class CallsPlugin:
    def __init__(self, channel: Channel, package: Package, kernels: Kernels) -> None:
        self._channel, self._package, self._kernels = channel, package, kernels
        kernels.watch_autograd_functions()
        self._reached: dict[str, OpCalls] = {}
        self._around_the_test: Callable[[], AbstractContextManager[None]] = self._noting

    def take_reached(self) -> dict[str, OpCalls]:
        """The ops that the last test called."""
        reached, self._reached = self._reached, {}
        return reached

    def stop_noting(self) -> None:
        self._around_the_test = nullcontext

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        with self._around_the_test():
            return (yield)

    @contextmanager
    def _noting(self) -> Iterator[None]:
        reached = self._kernels.listener = Reached(self._package)
        try:
            yield
        finally:
            self._kernels.listener, self._reached = None, reached.ops()

    def check(self, reruns: Reruns, versions: Versions, request: CheckCall) -> CheckedCall:
        # A run that checks no call should not wait for all that these import.
        from ulpwatch.engine.testing.captured.capture import intercepting
        from ulpwatch.engine.testing.captured.checking import Checking

        checking = Checking(
            request, self._package, self._kernels, lambda name: self._channel.tell(Stage(name))
        )

        def around_the_test() -> AbstractContextManager[None]:
            reruns.recorder.on = False
            return intercepting(request.op, self._package, self._kernels, checking)

        self._around_the_test = around_the_test
        reruns.run(request.test)
        if checking.saw_trivial and not checking.modes:
            checking.takes_trivial = True
            reruns.run(request.test)
        self.stop_noting()
        if checking.fault:
            self._channel.tell(DeviceLost(str(checking.fault)))
        item = reruns.items[request.test]
        return CheckedCall(
            checking.modes,
            checking.problem,
            checking.arguments,
            versions.definition(item),
            versions.inputs(item).partition(":")[0],
            checking.is_harmed,
        )
