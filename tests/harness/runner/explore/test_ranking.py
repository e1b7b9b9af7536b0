"""Findings come likeliest first, one for each cause, and the unlikely loud ones in one line."""

import torch

from support.engine import Engine, explored
from ulpwatch import Case
from ulpwatch.output import findings
from ulpwatch.report import Result


def explored_with(fault):
    def op(x, y, scale=2.0):
        return fault(x, y, scale, x * scale + y)

    def make():
        args = torch.randn(4, 16), torch.randn(4, 16)
        return Case(op, lambda x, y, scale=2.0: x * scale + y, args, {"scale": 2.0})

    return Result.of(explored(Engine(make)))


def slip():
    raise NameError("name 'tile' is not defined")


def test_the_likeliest_leads_and_loud_faults_on_unlikely_inputs_are_folded():
    def fault(x, y, scale, right):
        if not x.numel() and x.shape == y.shape:
            raise ZeroDivisionError
        if scale > 50:
            raise OverflowError
        return right + (not x.any()) + (x.shape == y.shape == (257, 16))

    result = explored_with(fault)
    shown = [(one.summary, one.folded) for _, one, _ in findings.by_id([result])]
    assert shown == [
        ("wrong when the first dimension of x is 257", False),
        ("wrong when x is all zero", False),
        ("wrong when scale is 60.0", True),
        ("wrong when the first dimension of x is 0, or the last dimension of x is 0", True),
    ]
    *cards, _, line = findings.render([result])
    assert len(cards) == 2 and line.startswith("FINDINGS  2 more on empty, mismatched or absurd")


def test_an_absurd_input_that_is_silently_wrong_is_not_folded():
    [found] = explored_with(lambda x, y, scale, right: right + (scale > 50)).findings
    assert (found.summary, found.folded) == ("wrong when scale is 60.0", False)


def test_one_slip_is_one_finding_however_it_is_reached():
    def fault(x, y, scale, right):
        return slip() if x.shape[-1] == 33 or x.dtype == torch.float16 else right

    [found] = explored_with(fault).findings
    assert "NameError" in found.reason and not found.folded
    assert {name.partition(" ")[0] for name in found.inputs} == {"size", "dtype"}


def test_sizes_that_disagree_are_one_finding():
    def pair(x, y):
        return 2 * x, 3 * y * (x.shape == y.shape)

    def make():
        return Case(pair, lambda x, y: (2 * x, 3 * y), (torch.randn(4, 16), torch.randn(4, 16)))

    [found] = explored(Engine(make, "size")).findings
    assert found.summary.endswith(", while other arguments keep that size")
