"""Right ops, for which some derived input has no single right answer."""

import torch

from ulpwatch import Case, check


@check()
def overflows_on_the_way():
    return Case(lambda x: x.exp() * 128 / 128, torch.exp, (torch.randn(8, 64),))


def log_distance(least):
    """With equal arguments it is singular, and the second output dwarfs the first."""

    def distance(a, b):
        gap = (a.double() - b.double()).abs()
        return (gap + least).log().float(), (1 / (gap + 1e-16)).float()

    return distance


@check(reference_is_finite=[False, True])
def singular(reference_is_finite):
    sides = log_distance(1e-30), log_distance(0)
    op, reference = reversed(sides) if reference_is_finite else sides
    return Case(op, reference, (torch.randn(8, 64), torch.randn(8, 64)))


@check()
def not_implemented():
    divide = torch.Tensor.__rdiv__
    return Case(divide, divide, (torch.rand(8, 64) + 1, torch.randn(8, 64)))


@check()
def infinite_gradient():
    """At zero the slope is infinite, which the op's backward turns into NaN."""
    x = (torch.rand(8, 64) + 1).requires_grad_()
    return Case(lambda x: x.sqrt() + 0 * x.sqrt(), torch.sqrt, (x,))
