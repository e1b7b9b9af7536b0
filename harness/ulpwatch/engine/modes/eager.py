"""Forward and backward as written, with the probes."""

from ulpwatch.engine.calls.program import eager_program
from ulpwatch.engine.modes.base import Mode
from ulpwatch.engine.reference.draws import MAX_DRAWS

MODE = Mode(lambda samples: eager_program(samples[0]), max_programs=MAX_DRAWS, probes=True)
