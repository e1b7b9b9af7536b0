"""Forward and backward exported as one graph, and a module trained on it for a few steps."""

from __future__ import annotations

from collections.abc import Sequence

from ulpwatch.engine.errors import Unsupported, summary
from ulpwatch.engine.graph import GraphProgram
from ulpwatch.engine.mode import Mode, form, rehearse
from ulpwatch.engine.program import Program, requiring_gradients
from ulpwatch.engine.sample import Sample


def _prepare(samples: Sequence[Sample]) -> Program:
    if not requiring_gradients(rehearse(samples[0])):
        raise Unsupported("no output requires a gradient, so there is no backward to export")
    return GraphProgram(samples, lambda exported: exported.module(), joint=True)


MODE = Mode(
    _prepare,
    group=form,
    explain=lambda error, _: f"the joint graph failed: {summary(error)}",
    trains=3,
    timed=False,
)
