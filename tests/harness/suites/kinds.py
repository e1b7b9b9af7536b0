"""Every type and shape of case. Those named `right_` must pass, and those named `wrong_` fail."""

import collections
import functools

import torch
import torch.nn.functional as F
from torch import nn

from ulpwatch import Case, Dynamic, check

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]
COMPLEX = [torch.complex64, torch.complex128]
Pair = collections.namedtuple("Pair", "low high")


def randn(*shape, **options):
    return torch.randn(shape, requires_grad=True, **options)


@check(dtype=FP8)
def right_quantise(dtype):
    return Case(
        lambda x: (x * 3).to(dtype), lambda x: (x + x + x).to(dtype), args=(torch.randn(3000),)
    )


@check(dtype=FP8)
def right_dequantise(dtype):
    x = torch.randn(3000).to(dtype)
    return Case(lambda x: x.bfloat16() * 3, lambda x: (x.float() * 3).bfloat16(), args=(x,))


@check(dtype=FP8)
def wrong_quantise(dtype):
    return Case(lambda x: (x * 5).to(dtype), lambda x: (x * 3).to(dtype), args=(torch.randn(3000),))


@check()
def wrong_complex_gradient_not_conjugated():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return 2 * g * ctx.saved_tensors[0]

    return Case(Square.apply, torch.square, args=(randn(3000, dtype=torch.complex64),))


@check()
def right_integers_and_bools():
    def both(x):
        return x.cumsum(0), x > 2**60

    return Case(both, both, args=(torch.randint(2**50, (3000,)),))


@check(shape=[(), (0,), (3, 0)])
def right_small(shape):
    return Case(torch.exp, lambda x: torch.e**x, args=(randn(*shape),))


@check(rows=Dynamic(0, 1, 5))
def right_down_to_empty(rows):
    return Case(lambda x: x.sum(0), lambda x: x.flip(0).sum(0), args=(randn(rows, 3000),))


@check()
def wrong_zero_dimensional():
    return Case(lambda x: x.exp() * 1.001, torch.exp, args=(randn(),))


@check()
def right_nested_and_optional():
    def op(inputs, *, bias=None, mode="sum"):
        x, y = inputs["pair"]
        return {"range": Pair(*torch.aminmax(x, dim=0)), "rest": [x + y, bias], "size": len(x)}

    def reference(inputs, *, bias=None, mode="sum"):
        x, y = inputs["pair"]
        return {"range": (x.amin(0), x.amax(0)), "rest": (y + x, None), "size": x.shape[0]}

    inputs = {"pair": (torch.randn(3, 3000), randn(3, 3000))}
    return Case(op, reference, args=(inputs,), kwargs={"bias": None, "mode": "sum"})


@check(
    fault=["missing", "none", "shape", "dtype", "nan", "inf", "no_gradient", "raises", "opaque"],
)
def wrong_form(fault):
    def first_is(value):
        return lambda x: (x.index_fill(0, torch.tensor([0]), value), x + 1)

    op = {
        "missing": lambda x: (x * 1,),
        "none": lambda x: (x * 1, None),
        "shape": lambda x: (x[None], x + 1),
        "dtype": lambda x: (x.double(), x + 1),
        "nan": first_is(torch.nan),
        "inf": first_is(torch.inf),
        "no_gradient": lambda x: (x.detach(), x.detach() + 1),
        "raises": lambda x: x.view(7, 11),
        "opaque": lambda x: (object(), x + 1),
    }[fault]
    return Case(op, lambda x: (x * 1, x + 1), args=(randn(3000),))


@check()
def right_reference_with_casts():
    table = torch.randn(40, 100)

    def reference(x):
        total = torch.zeros(x.shape[0], 100)
        total += x.float() @ table
        return total.to(torch.float32).type(torch.FloatTensor)

    return Case(lambda x: x @ table, reference, args=(randn(30, 40),))


@check()
def wrong_though_the_reference_casts_down():
    def one_pass(x):
        return x.float().square().mean(-1) - x.float().mean(-1).square()

    return Case(
        one_pass, lambda x: x.float().var(-1, correction=0), args=(torch.randn(3000, 16) + 300,)
    )


@check()
def wrong_behind_a_float_mask():
    def masked(x, mask, scale=1.0):
        return torch.where(mask == 1, x * scale, 0)

    args = torch.randn(3000), torch.randint(2, (3000,)).float()
    return Case(functools.partial(masked, scale=1.01), masked, args=args)


@check()
def right_gradient_that_is_all_zero():
    def op(x, shift):
        return (x + shift).softmax(-1)

    return Case(
        op,
        lambda x, shift: (x + shift).log_softmax(-1).exp(),
        args=(randn(3000, 4), randn(3000, 1)),
    )


@check()
def right_same_tensor_twice():
    x = randn(3000)
    return Case(torch.mul, lambda a, b: a * b, args=(x, x))


@check()
def right_in_place_with_gradient():
    return Case(lambda x: x.mul_(3), lambda x: x.copy_(x * 3), args=(randn(3000),))


@check()
def right_views_as_inputs():
    x = torch.randn(60, 100)
    return Case(torch.add, torch.add, args=(x.T[1:, ::2], torch.randn(30).expand(99, 30)))


@check()
def right_sparse_gradient():
    return Case(
        nn.Embedding(300, 10, sparse=True),
        nn.Embedding(300, 10),
        args=(torch.randint(300, (300,)),),
    )


class Renamed(nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.b = nn.Parameter(torch.randn(80, 40)), nn.Parameter(torch.randn(80))

    def forward(self, x):
        return x @ self.w.T + self.b


@check()
def right_parameters_paired_by_order():
    return Case(Renamed(), nn.Linear(40, 80), args=(randn(80, 40),))


@check()
def right_module_in_a_closure():
    layer = nn.Linear(40, 80, bias=False)
    return Case(layer, lambda x: x @ layer.weight.T, args=(randn(80, 40),))


@check()
def right_buffers_that_change():
    return Case(nn.BatchNorm1d(3000), nn.BatchNorm1d(3000), args=(randn(8, 3000),), steps=2)


@check()
def wrong_buffers_that_change():
    return Case(nn.BatchNorm1d(3000, momentum=0.11), nn.BatchNorm1d(3000), args=(randn(8, 3000),))


@check()
def wrong_gradient_of_a_captured_tensor():
    w = randn(3000)
    return Case(lambda x: x * (w * 2 - w.detach()), lambda x: x * w, args=(torch.randn(3000),))


@check(scale=Dynamic(2.0, 3.0))
def wrong_at_a_captured_scalar(scale):
    return Case(lambda x: x * 2, lambda x: x * scale, args=(torch.randn(3000),))


@check()
def right_dropout():
    def op(x):
        return x * (torch.rand_like(x) >= 0.25) / 0.75

    return Case(op, lambda x: F.dropout(x, 0.25), args=(randn(3000),), random=True)


@check()
def wrong_dropout_rate():
    return Case(
        lambda x: F.dropout(x, 0.3), lambda x: F.dropout(x, 0.25), args=(randn(3000),), random=True
    )


_order = torch.Generator()


def any_order(x):
    return x[:, torch.randperm(x.shape[1], generator=_order)].sum(1)


@check()
def right_nondeterministic():
    return Case(any_order, lambda x: x.sum(1), args=(torch.randn(3000, 9),), nondeterministic=True)


@check()
def right_with_a_probe_skipped():
    return Case(any_order, lambda x: x.sum(1), args=(torch.randn(3000, 9),), skip_probes=["repeat"])


@check()
def right_masked_kernel_spreads_fewer_nans():
    def skipping(x):
        return x.cumsum(0)

    return Case(
        skipping, lambda x: torch.ones(30, 30).to(x).tril() @ x, args=(torch.randn(30, 100),)
    )


@check()
def wrong_since_nothing_is_compared():
    return Case(lambda x: None, lambda x: None, args=(torch.randn(3),))


@torch.library.custom_op("kinds::counted", mutates_args=())
def counted(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return (x > 0).long(), 2 * x


counted.register_fake(lambda x: (torch.empty_like(x, dtype=torch.int64), torch.empty_like(x)))
counted.register_autograd(lambda ctx, _, g: 2 * g)


@check()
def right_custom_op_whose_first_output_is_an_integer():
    return Case(counted, lambda x: ((x > 0).long(), x + x), args=(randn(3000),))


@torch.library.custom_op("kinds::to_fp8", mutates_args=())
def to_fp8(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.float8_e4m3fn)


to_fp8.register_fake(lambda x: torch.empty_like(x, dtype=torch.float8_e4m3fn))


@check()
def right_custom_op_in_fp8():
    return Case(to_fp8, lambda x: x.to(torch.float8_e4m3fn), args=(torch.randn(3000),))


@check(op=[torch.tanh, F.log_softmax], dtype=[torch.float16, torch.bfloat16])
def right_backward_from_its_rounded_output(op, dtype):
    kwargs = {"dim": -1} if op is F.log_softmax else {}

    def reference(x, **kwargs):
        return op(x.float(), **kwargs).to(x.dtype)

    return Case(op, reference, args=(randn(30, 100, dtype=dtype),), kwargs=kwargs)


@check()
def right_output_buffer():
    args = torch.randn(3000), torch.empty(3000)
    return Case(lambda x, out: torch.add(x, 1, out=out), lambda x, out: out.copy_(x + 1), args=args)


@check()
def wrong_output_buffer_accumulated_into():
    args = torch.randn(3000), torch.empty(3000)
    return Case(lambda x, out: out.add_(x + 1), lambda x, out: out.copy_(x + 1), args=args)


@check()
def uninitialised():
    return Case(torch.sin, torch.cos, args=(torch.empty(3000),))
