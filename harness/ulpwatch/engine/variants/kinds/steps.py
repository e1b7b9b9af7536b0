"""A long run of an op that has state, in which counters overflow and small errors add up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.source import Source

#: A bf16 counter stops at 256, and an fp16 one at 2,048.
_QUICK, _DEEP = 300, 2100


def derive(source: Source) -> Iterator[Derivation]:
    if any(key.role in ("state", "argument") for key in source.ordinary.values):
        for steps in (2, _QUICK, _DEEP):
            if steps > source.steps:
                apply = editing(lambda sample: replace(sample, last_step_only=True), steps=steps)
                yield Derivation(
                    "count", str(steps), f"it runs {steps} steps", apply, steps > _QUICK
                )
