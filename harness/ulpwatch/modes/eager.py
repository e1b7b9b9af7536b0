"""Forward and backward as written, with the probes."""

from ulpwatch.engine.draws import MAX_DRAWS
from ulpwatch.engine.mode import Mode
from ulpwatch.engine.program import eager_program

MODE = Mode(lambda samples: eager_program(samples[0]), max_programs=MAX_DRAWS, probes=True)
