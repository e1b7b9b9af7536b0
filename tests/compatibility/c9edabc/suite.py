"""The suite that `report.json` is of."""

import ops
import torch

from ulpwatch import Case, check


def reference(x):
    return x * 1.7


def whole_eighths():
    """Inputs with the same bits on every CPU, which `torch.randn` does not promise."""
    return torch.randint(-2000, 2000, (40, 64)) / 8


@check()
def scale():
    return Case(ops.scale, reference, args=(whole_eighths().bfloat16(),))


@check()
def off_at_odd_widths():
    return Case(ops.off_at_odd_widths, reference, args=(whole_eighths(),))


@check()
def misspelt_when_strided():
    return Case(ops.misspelt_when_strided, reference, args=(whole_eighths(),))


@check()
def padded_fake():
    return Case(ops.padded_fake, reference, args=(whole_eighths(),))


@check()
def drops_nan_and_tail():
    return Case(ops.drops_nan_and_tail, reference, args=(whole_eighths().bfloat16(),))


@check()
def drops_tail():
    return Case(ops.drops_tail, reference, args=(whole_eighths(),))


@check()
def known():
    return Case(ops.drops_tail, reference, args=(whole_eighths()[:, :40],), known_failure="tail")
