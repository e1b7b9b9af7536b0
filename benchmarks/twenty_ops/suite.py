"""Each op on 200,000 elements, in three dtypes and the three default modes."""

import ops
import torch
import torch.nn.functional as F

from ulpwatch import Case, check

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def case(op, reference, dtype):
    return Case(op, reference, (torch.randn(400, 500, dtype=dtype),))


@check(dtype=DTYPES)
def silu(dtype):
    return case(ops.silu, F.silu, dtype)


@check(dtype=DTYPES)
def softplus(dtype):
    return case(ops.softplus, F.softplus, dtype)


@check(dtype=DTYPES)
def mish(dtype):
    return case(ops.mish, F.mish, dtype)


@check(dtype=DTYPES)
def gelu(dtype):
    return case(ops.gelu, F.gelu, dtype)


@check(dtype=DTYPES)
def quick_gelu(dtype):
    return case(ops.quick_gelu, lambda x: F.silu(1.702 * x) / 1.702, dtype)


@check(dtype=DTYPES)
def softsign(dtype):
    return case(ops.softsign, F.softsign, dtype)


@check(dtype=DTYPES)
def relu6(dtype):
    return case(ops.relu6, F.relu6, dtype)


@check(dtype=DTYPES)
def leaky_relu(dtype):
    return case(ops.leaky_relu, F.leaky_relu, dtype)


@check(dtype=DTYPES)
def squared_relu(dtype):
    return case(ops.squared_relu, lambda x: F.relu(x).square(), dtype)


@check(dtype=DTYPES)
def log_sigmoid(dtype):
    return case(ops.log_sigmoid, F.logsigmoid, dtype)


@check(dtype=DTYPES)
def soft_cap(dtype):
    return case(ops.soft_cap, lambda x: x.div(30).tanh().mul(30), dtype)


@check(dtype=DTYPES)
def softmax(dtype):
    return case(ops.softmax, lambda x: x.softmax(-1), dtype)


@check(dtype=DTYPES)
def log_softmax(dtype):
    return case(ops.log_softmax, lambda x: x.log_softmax(-1), dtype)


@check(dtype=DTYPES)
def rms_norm(dtype):
    return case(ops.rms_norm, lambda x: F.rms_norm(x, x.shape[-1:], eps=1e-6), dtype)


@check(dtype=DTYPES)
def layer_norm(dtype):
    return case(ops.layer_norm, lambda x: F.layer_norm(x, x.shape[-1:]), dtype)


@check(dtype=DTYPES)
def l2_norm(dtype):
    return case(ops.l2_norm, lambda x: F.normalize(x, dim=-1), dtype)


@check(dtype=DTYPES)
def centre(dtype):
    return case(ops.centre, lambda x: x - x.mean(-1, keepdim=True), dtype)


@check(dtype=DTYPES)
def glu(dtype):
    return case(ops.glu, F.glu, dtype)


@check(dtype=DTYPES)
def swiglu(dtype):
    return case(ops.swiglu, lambda x: F.glu(x) * x.chunk(2, -1)[1], dtype)


@check(dtype=DTYPES)
def rotate_half(dtype):
    return case(
        ops.rotate_half, lambda x: torch.cat([-x.chunk(2, -1)[1], x.chunk(2, -1)[0]], -1), dtype
    )
