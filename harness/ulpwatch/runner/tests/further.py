"""What is done with a process's tests after they have run as they are written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ulpwatch.project.config import Config
from ulpwatch.project.selection import Selection
from ulpwatch.report import Measurement
from ulpwatch.runner.supervisor import Options
from ulpwatch.runner.tests.engine import PytestEngine
from ulpwatch.runner.tests.explore import (
    explore_named,
    explore_tests,
    hold_test_to,
    retry_inputs,
    take_step,
)


def look_further(
    engine: PytestEngine,
    tests: Sequence[Measurement],
    selection: Selection,
    config: Config,
    options: Options,
    functions: int,
) -> Iterator[Measurement]:
    """Each result takes the place of the one with its key, or is added to the run's.

    `functions` counts the test functions of the whole run, which share its work.
    """
    depth = options.explore or config.explore
    if options.input:
        passed = (test for test in tests if test.status == "pass")
        yield from (hold_test_to(engine, test, options.input) for test in passed)
    elif selection.inputs is not None:
        for test in tests:
            if test.status == "pass" and (names := selection.inputs.get(test.case)):
                yield retry_inputs(engine, test, names)
        named = [
            x for x in tests if x.status == "pass" and selection.inputs.get(x.case, ()) is None
        ]
        if depth != "off":
            yield from explore_named(engine, named, config.dismissed)
    elif depth != "off":
        others = []
        for test in tests:
            if (step := selection.steps.get(test.key)) is None or not step.fits(test):
                others.append(test)
            elif test.status == "pass" and (step.due or step.right):
                yield take_step(engine, test, step, config.dismissed)
        yield from explore_tests(engine, others, depth, functions, config.dismissed)
