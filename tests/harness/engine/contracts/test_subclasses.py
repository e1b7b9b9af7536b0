"""Tensor subclasses, and modules that hold them, as ops and as arguments."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing._internal.two_tensor import TwoTensor

from support.engine import changed, explore, measure
from ulpwatch import Case

CONFIGS = ["Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig"]


def layers(config=CONFIGS[0], last_scale=1.0):
    from torchao import quantization

    plain = torch.nn.Linear(128, 128).requires_grad_(False)
    fast = copy.deepcopy(plain)
    quantization.quantize_(fast, getattr(quantization, config)())
    fast.weight.scale[-1] *= last_scale
    return fast, plain


def module(*how):
    return lambda: Case(*layers(*how), (torch.randn(64, 128),), approximate=0.02)


@pytest.mark.parametrize("config", CONFIGS)
def test_a_quantised_module_is_held_to_the_float_one_that_it_came_from(config):
    result = changed(module(config), module(config, 1.03))
    assert result.change == "regressed" and "[:, 127]" in result.reason


def argument(op=F.linear):
    def plain(x, w):
        return x @ w.dequantize().to(x.dtype).T

    return lambda: Case(op, plain, (torch.randn(64, 128), layers()[0].weight))


@pytest.mark.parametrize("make", [module(), argument()], ids=["module", "argument"])
def test_it_is_exported_and_explored(make):
    assert measure(make, "export").status == "pass"
    outcomes = explore(make, only="value")
    assert outcomes and "wrong" not in outcomes.values()


def test_a_fault_with_a_subclass_as_an_argument_is_caught():
    def rescales(x, w):
        y = F.linear(x, w)
        w.scale.mul_(2)
        return y

    assert measure(argument(lambda x, w: F.linear(x.half().float(), w))).faults[0] == "output"
    assert "mutation of w" in measure(argument(rescales)).faults


@pytest.mark.parametrize(("scale", "faults"), [(1.0, ()), (1.001, ("output", "grad of x"))])
def test_a_subclass_may_need_a_gradient_and_be_returned(scale, faults):
    def make():
        x = TwoTensor(torch.randn(64, 64), torch.randn(64, 64)).requires_grad_()
        return Case(lambda x: x * x.sigmoid() * scale, lambda x: F.silu(x), (x,))

    measured = measure(make)
    assert measured.faults[:2] == faults, measured.reason


def test_a_subclass_keeps_its_attributes():
    class Packed(torch.nn.Parameter):
        pass

    def make():
        w = Packed(torch.randint(-8, 8, (64, 64), dtype=torch.int8), requires_grad=False)
        w.step = 0.25
        op = lambda x, w: x @ w.float() * w.step  # noqa: E731
        return Case(op, lambda x, w: x @ (w.to(x.dtype) * w.step), (torch.randn(64, 64), w))

    assert measure(make).status == "pass"
