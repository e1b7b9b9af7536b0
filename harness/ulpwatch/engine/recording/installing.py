"""Starts recording in the process that runs the tests, and in each child that they start."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

from ulpwatch.engine import environment
from ulpwatch.engine.recording.call_sites import CallSites
from ulpwatch.engine.recording.children import when_spawning
from ulpwatch.engine.recording.recorder import Recorder
from ulpwatch.engine.recording.rewriting import watch_imports, watch_pytests_imports
from ulpwatch.engine.recording.seeds import Seeds
from ulpwatch.engine.recording.watching import Hook
from ulpwatch.engine.recording.wrappers import wrap_libraries
from ulpwatch.project.sources import Sources


def start_recording(sources: Callable[[], Sources], seeds: Seeds) -> Recorder:
    """Call it before any test is imported. `sources` may change as pytest reads its settings."""
    watch_pytests_imports(lambda file: sources().is_test_code(file))
    return _install(sources, seeds)


def _install(sources: Callable[[], Sources], seeds: Seeds) -> Recorder:
    def is_test_code(file: str) -> bool:
        return sources().is_test_code(file)

    recorder = Recorder(CallSites(is_test_code))
    wrap_libraries(recorder)
    watch_imports(Hook(recorder), is_test_code)
    os.register_at_fork(after_in_child=lambda: recorder.report_to(recorder.address))
    when_spawning(lambda: partial(_start_in_child, sources(), seeds.for_child(), recorder.address))
    return recorder


def _start_in_child(sources: Sources, seed: int, address: str) -> None:
    environment.start_vector_maths()
    seeds = Seeds(seed, on_gpu=True)  # Seeding a GPU is put off until one is used.
    seeds.start("child")
    _install(lambda: sources, seeds).report_to(address)
