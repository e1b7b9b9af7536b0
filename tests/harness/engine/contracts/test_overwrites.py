"""`overwrites` excuses writing over what it names, and nothing else."""

import pytest
import torch

from support.engine import measure
from ulpwatch import Case


class Product(torch.autograd.Function):
    """Its backward writes over the values that `clobbers` names."""

    @staticmethod
    def forward(ctx, a, b, clobbers, scale=1.0):
        ctx.out = (a * b).data
        ctx.save_for_backward(a, b)
        ctx.clobbers, ctx.scale = clobbers, scale
        return ctx.out.data

    @staticmethod
    def backward(ctx, g):
        a, b = (x.data for x in ctx.saved_tensors)
        da, db = g * b * ctx.scale, g * a
        for name in ctx.clobbers.split():
            {"a": a, "b": b, "g": g.data, "out": ctx.out}[name].zero_()
        return da, db, None, None


def product(clobbers, scale=1.0, **options):
    def make():
        a, b = (torch.randn(64, 64, requires_grad=True) for _ in "ab")
        return Case(Product.apply, lambda x, y, *_: x * y, (a, b, clobbers, scale), **options)

    return make


@pytest.mark.parametrize("names", [["a", "b"], [0, 1], ["x", -3]])
def test_arguments_are_named_as_by_the_op_by_position_or_as_by_the_reference(names):
    assert measure(product("a b", overwrites=names)).status == "pass"


@pytest.mark.parametrize(
    ("clobbers", "line"),
    [("a b", '["a", "b"]'), ("g", '["grad of output"]'), ("out", '["output"]')],
)
def test_the_failure_gives_the_line_that_makes_it_pass(clobbers, line):
    assert measure(product(clobbers)).reason.endswith(f"say overwrites={line}")
    assert measure(product(clobbers, overwrites=eval(line))).status == "pass"


@pytest.mark.parametrize(
    ("clobbers", "scale", "fault"),
    [
        ("a b", 1.0, "mutation of y"),
        ("a g", 1.0, "mutation of grad of output"),
        ("a", 1.001, "grad of x"),
    ],
)
def test_a_fault_beside_it_is_caught(clobbers, scale, fault):
    assert fault in measure(product(clobbers, scale, overwrites="a")).faults


def test_the_line_keeps_what_is_declared_already():
    assert measure(product("a b", overwrites=[0])).reason.endswith('overwrites=[0, "b"]')


def test_a_schema_names_a_workspace_and_the_real_output_is_still_compared():
    @torch.library.custom_op("contracts::silu_into", mutates_args=["out", "scratch"])
    def silu_into(out: torch.Tensor, x: torch.Tensor, scratch: torch.Tensor, bias: float) -> None:
        torch.sigmoid(x, out=scratch)
        torch.mul(x, scratch, out=out).add_(bias)

    def plain(y, x, unused, bias):
        y.copy_(torch.nn.functional.silu(x))

    def case(bias):
        args = (torch.empty(4096), torch.randn(4096), torch.zeros(4096), bias)
        return Case(silu_into, plain, args, overwrites=["scratch"], skip_probes=["opcheck"])

    assert measure(lambda: case(0.0)).status == "pass"
    assert measure(lambda: case(1e-3)).faults[0] == "argument y"


@pytest.mark.parametrize(
    ("names", "words"),
    [(["aa"], "unknown argument 'aa'; did you mean 'a'?"), ([9], "position 9, which has no")],
)
def test_a_name_that_means_nothing_is_an_error(names, words):
    assert words in measure(product("", overwrites=names)).reason
