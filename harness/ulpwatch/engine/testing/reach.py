"""The pytest plugin that tells the runner what each test has reached."""

from __future__ import annotations

import inspect
from typing import Any

import pytest

from ulpwatch.engine.channel import Channel
from ulpwatch.engine.reach.watcher import Watcher
from ulpwatch.engine.recording.rerun import Wrapper
from ulpwatch.protocol.common import Seen


class TestsReach:
    """A fixture that tests share runs for the first of them, and counts for them all."""

    def __init__(self, watcher: Watcher, channel: Channel) -> None:
        self._watcher, self._channel = watcher, channel
        self._seen: dict[Any, Seen] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        if fixturedef.scope == "function":
            return (yield)
        self._watcher.tell()
        try:
            return (yield)
        finally:
            seen = self._watcher.tell()
            if seen.code or seen.reads:
                self._seen[fixturedef] = Seen(seen.code, seen.reads, seen.kernels)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Wrapper:
        try:
            return (yield)
        finally:  # A test may ask for a fixture as it runs.
            fixtures = getattr(getattr(item, "_request", None), "_fixture_defs", {}).values()
            for seen in filter(None, map(self._seen.get, fixtures)):
                self._channel.tell(seen)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: Any) -> Wrapper:
        if code := getattr(inspect.unwrap(getattr(item, "function", print)), "__code__", None):
            self._watcher.ran(code)
        result = yield
        self._watcher.tell()
        return result
