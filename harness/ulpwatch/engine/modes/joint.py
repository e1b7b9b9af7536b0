"""Forward and backward exported as one graph, and a module trained on it for a few steps."""

from __future__ import annotations

from collections.abc import Sequence

from ulpwatch.engine.calls.program import Program, requiring_gradients
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Unsupported, summary
from ulpwatch.engine.modes.base import Mode, eager_outputs, form
from ulpwatch.engine.modes.graph import GraphProgram


def _prepare(samples: Sequence[Sample]) -> Program:
    if not requiring_gradients(eager_outputs(samples[0])):
        raise Unsupported("no output requires a gradient, so there is no backward to export")
    return GraphProgram(samples, lambda exported: exported.module(), joint=True)


MODE = Mode(
    _prepare,
    group=form,
    explain=lambda error, _: f"the joint graph failed: {summary(error)}",
    trains=3,
    timed=False,
)
