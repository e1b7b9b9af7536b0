"""A bisection's step tries only the inputs that can tell."""

from dataclasses import replace

import pytest
import torch

from support.engine import Engine, explored, measure
from ulpwatch import Case
from ulpwatch.report import Result
from ulpwatch.runner.explore.run import explore
from ulpwatch.verdict.compare import compare_result
from ulpwatch.verdict.steps import inputs_for_a_step


def doubling(width=1, most_rows=10**6):
    """It leaves out what lies past a multiple of `width`, and the rows past `most_rows`."""

    def op(x):
        y, end = torch.zeros_like(x), x.shape[-1] // width * width
        y[:most_rows, :end] = 2 * x[:most_rows, :end]
        return y

    return lambda: Case(op, lambda x: 2 * x, (torch.randn(2, 32),))


SOUND, NARROW, BOTH = doubling(), doubling(16), doubling(16, 256)


@pytest.fixture(scope="module")
def whole():
    return {make: explored(Engine(make, "size")) for make in (SOUND, NARROW, BOTH)}


def step_between(whole, good, bad):
    before = Result.of(whole[good])
    return inputs_for_a_step([before], [compare_result(whole[bad], before)])


@pytest.mark.parametrize("middle", [SOUND, NARROW, BOTH], ids=["good", "one-fault", "both"])
def test_a_step_is_judged_as_a_whole_run_is_beside_either_end(whole, middle):
    step, engine = step_between(whole, SOUND, BOTH), Engine(middle, "size")
    quick = explore(engine, measure(middle), "quick", {}, step=step)
    assert step.right and set(engine.attempts).isdisjoint(step.right)

    def judged(measured):
        since = compare_result(measured, Result.of(whole[SOUND]))
        until = compare_result(whole[BOTH], since)
        return [(set(one.causes), one.gaps) for one in (since, until)], since.reason

    assert judged(quick) == judged(whole[middle])
    assert quick.notes[-1].endswith(f"were not tried: {len(step.right)}")


def test_a_step_whose_check_was_edited_explores(whole):
    edited = replace(measure(BOTH), definition="another")
    step = step_between(whole, SOUND, NARROW)
    found = explore(Engine(BOTH, "size"), edited, "quick", {}, step=step)
    assert found.derived == whole[BOTH].derived


def test_a_fault_that_needs_other_inputs_before_it_is_bisected_with_them_all(whole):
    good = Result.of(whole[SOUND])
    bad = compare_result(whole[NARROW], good)
    late = replace(bad, broken=(replace(bad.broken[0], input=""),))
    assert inputs_for_a_step([good], [bad]) and not inputs_for_a_step([good], [late])
    assert not inputs_for_a_step([good], [replace(bad, inputs="others")])
