"""Fixes the random numbers that a test sees, whichever tests are collected or run before it."""

from __future__ import annotations

import importlib
import os
import random
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import torch


class Seeds:
    """Seeds Python's, NumPy's and torch's generators, and Hypothesis, from a name."""

    def __init__(self, seed: int, on_gpu: bool) -> None:
        self._seed, self._on_gpu, self._current = seed, on_gpu, 0
        self._draws = self._children = 0
        # Python reseeds its generator from the system in each forked child.
        os.register_at_fork(
            after_in_parent=self.for_child, after_in_child=lambda: random.seed(self.for_child())
        )
        self._numpy: Any = None
        if "numpy" in sys.modules:  # Torch imports it if it is installed.
            self._numpy = importlib.import_module("numpy.random")
            self._numpy.bit_generator.randbits = self._entropy  # For `default_rng()` with no seed.

    def start(self, name: str) -> None:
        self._current, self._draws = zlib.crc32(f"{self._seed} {name}".encode()), 0
        self._children = 0
        random.seed(self._current)
        torch.default_generator.manual_seed(self._current)
        if self._on_gpu:
            torch.cuda.manual_seed_all(self._current)
        if self._numpy:
            self._numpy.seed(self._current)
        if hypothesis := sys.modules.get("hypothesis.core"):
            vars(hypothesis)["global_force_seed"] = self._current
            _hide_constants()

    def for_child(self) -> int:
        """A seed for a process that the test starts. Each gets another."""
        self._children += 1
        return self._children << 32 | self._current

    @contextmanager
    def apart(self, name: str) -> Iterator[None]:
        """Gives a block random numbers of its own, and leaves the others' as they were."""
        own, python, cpu = (self._current, self._draws), random.getstate(), torch.get_rng_state()
        gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call,unused-ignore]
        numpy = self._numpy and self._numpy.get_state()
        self.start(name)
        try:
            yield
        finally:
            self._current, self._draws = own
            random.setstate(python)
            torch.set_rng_state(cpu)
            if gpus:
                torch.cuda.set_rng_state_all(gpus)
            elif self._on_gpu:
                torch.cuda.manual_seed_all(self._current)
            if numpy:
                self._numpy.set_state(numpy)
            if hypothesis := sys.modules.get("hypothesis.core"):
                vars(hypothesis)["global_force_seed"] = self._current

    def rewinds(self, module: ModuleType) -> list[Callable[[], object]]:
        """For each generator that a module's tests share, a call that puts it back as it is now."""
        found: list[Callable[[], object]] = []
        for value in vars(module).values():
            if type(value) is torch.Generator and value is not torch.default_generator:
                found.append(partial(value.set_state, value.get_state()))
            elif type(value) is random.Random:
                found.append(partial(value.setstate, value.getstate()))
            elif self._numpy and type(value) is self._numpy.RandomState:
                found.append(partial(value.set_state, value.get_state()))
            elif self._numpy and type(value) is self._numpy.Generator:
                bits = value.bit_generator
                found.append(partial(setattr, bits, "state", bits.state))
        return found

    def _entropy(self, bits: int) -> int:
        self._draws += 1
        return self._draws << 32 | self._current


def _hide_constants() -> None:
    """Hypothesis draws on the imported modules' constants, so any edit changes its examples."""
    providers = getattr(sys.modules.get("hypothesis.internal.conjecture.providers"), "__dict__", {})
    if "_local_constants" in providers:  # Since 6.131.
        providers["_get_local_constants"] = lambda: providers["_local_constants"]
