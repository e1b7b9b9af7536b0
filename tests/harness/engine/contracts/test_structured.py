"""`structured` keeps one argument's values as they are, and the others are still edited."""

import torch

from support.engine import explore, measure
from ulpwatch import Case


def rotary(change=lambda x: x, **options):
    """Each cosine stands twice in a row, so the op reads every other one."""

    def op(x, cos):
        return change(x) * cos[:, ::2].repeat_interleave(2, -1)

    def make():
        cos = torch.randn(64, 32).cos().repeat_interleave(2, -1)
        return Case(op, torch.mul, (torch.randn(64, 64), cos), **options)

    return make


def test_the_failure_gives_the_line_that_makes_it_pass():
    assert measure(rotary()).reason.endswith('say structured=["cos"]')
    outcomes = explore(rotary(structured=["cos"]))
    assert set(outcomes.values()) <= {"right", "refused"}
    assert "value x=zero-row" in outcomes and not any("cos" in name for name in outcomes)


def test_a_nan_that_another_argument_loses_is_caught_and_no_structure_is_offered():
    measured = measure(rotary(torch.nan_to_num, structured=["cos"]))
    assert measured.faults == ("nan",) and "structured" not in measured.reason


def test_its_layout_is_still_probed():
    def op(x, cos):
        return x * cos.as_strided(cos.shape, (64, 1))

    def make():
        return Case(op, torch.mul, (torch.randn(64, 64), torch.randn(64, 64)), structured="cos")

    assert "with cos transposed" in measure(make).reason


def test_a_number_can_be_pinned():
    def make(**options):
        return lambda: Case(torch.mul, lambda x, k: x * k, (torch.randn(4096), 0.5), **options)

    assert explore(make(), only="option k") and not explore(make(structured=["k"]), only="option k")
