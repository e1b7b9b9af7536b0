import pytest
import torch
import toy
from toy import _native, tuned


@pytest.mark.parametrize("rows", [64, 4, 16])
def test_scale(rows):
    x = torch.randn(rows, 8, requires_grad=True)
    torch.nn.Sequential(toy.Scale(8))(x).backward(torch.randn(rows, 8))


@pytest.mark.parametrize(
    "op",
    [
        "negate",
        "ignores_strides",
        "crashes_on_strides",
        "padded",
        "total",
        "dropout",
        "in_any_order",
        "in_its_input",
    ],
)
def test_op(op):
    getattr(toy, op)(torch.randn(4, 8))


def test_others():
    x = torch.randn(4, 8)
    with pytest.raises(TypeError):
        _native.negative(None)
    toy.negate_twice(x)
    _native.negative(x)
    toy.Square.apply(x.clone().requires_grad_())
    toy.inference(x.clone().requires_grad_())
    with torch.no_grad():
        toy.evaluated(x.clone().requires_grad_())
    toy.negate_into(x, out=torch.empty(4, 8))
    toy.Counter().step(x)
    tuned.double(x)
