"""PyTorch's own kernels against their textbook formulas, with no budget declared."""

import math

import torch
import torch.nn.functional as F

from ulpwatch import Case, check

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def normalise(x, dims):
    centred = x - x.mean(dims, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(dims, keepdim=True) + 1e-5)


def softmax(x):
    weights = (x - x.amax(-1, keepdim=True).detach()).exp()
    return weights / weights.sum(-1, keepdim=True)


def log_softmax(x):
    shifted = x - x.amax(-1, keepdim=True).detach()
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


def causal_attention(q, k, v):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return softmax(scores.masked_fill(future, -math.inf)) @ v


def convolve(x, w):
    return torch.einsum("bchwij,ocij->bohw", x.unfold(2, 3, 1).unfold(3, 3, 1), w)


def windows(x):
    return x.unfold(2, 2, 2).unfold(3, 2, 2).flatten(-2)


MATRIX, IMAGE, HEADS = (48, 200), (4, 6, 14, 14), (2, 2, 64, 32)

# The op, its formula, and the shapes of its floating arguments. An int stands for that many labels.
OPS = {
    "sum": (lambda x: x.sum(-1), lambda x: x @ x.new_ones(x.shape[-1]), [MATRIX]),
    "mean": (torch.mean, lambda x: x.sum() / x.numel(), [MATRIX]),
    "var": (lambda x: x.var(-1), lambda x: (x - x.mean(-1, True)).square().sum(-1) / 199, [MATRIX]),
    "norm": (lambda x: x.norm(dim=-1), lambda x: x.square().sum(-1).sqrt(), [MATRIX]),
    "cumsum": (lambda x: x.cumsum(-1), lambda x: x @ x.new_ones(200, 200).triu(), [MATRIX]),
    "logsumexp": (lambda x: x.logsumexp(-1), lambda x: x.exp().sum(-1).log(), [MATRIX]),
    "softmax": (lambda x: x.softmax(-1), softmax, [MATRIX]),
    "log_softmax": (lambda x: x.log_softmax(-1), log_softmax, [MATRIX]),
    "sigmoid": (torch.sigmoid, lambda x: 1 / (1 + (-x).exp()), [MATRIX]),
    "tanh": (torch.tanh, lambda x: x.sinh() / x.cosh(), [MATRIX]),
    "gelu": (F.gelu, lambda x: x * (1 + torch.erf(x / math.sqrt(2))) / 2, [MATRIX]),
    "silu": (F.silu, lambda x: x / (1 + (-x).exp()), [MATRIX]),
    "softplus": (F.softplus, lambda x: x.exp().log1p(), [MATRIX]),
    "relu": (F.relu, lambda x: x.masked_fill(x <= 0, 0), [MATRIX]),
    "glu": (F.glu, lambda x: x[:, :100] * x[:, 100:].sigmoid(), [MATRIX]),
    "matmul": (torch.mm, lambda a, b: (a[:, :, None] * b).sum(1), [(40, 96), (96, 32)]),
    "linear": (F.linear, lambda x, w, b: x @ w.T + b, [(40, 96), (64, 96), (64,)]),
    "conv2d": (F.conv2d, convolve, [IMAGE, (8, 6, 3, 3)]),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 2), lambda x: windows(x).mean(-1), [IMAGE]),
    "max_pool2d": (lambda x: F.max_pool2d(x, 2), lambda x: windows(x).amax(-1), [IMAGE]),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        lambda x, w, b: normalise(x, -1) * w + b,
        [MATRIX, (200,), (200,)],
    ),
    "rms_norm": (
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        lambda x, w: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w,
        [MATRIX, (200,)],
    ),
    "batch_norm": (
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: normalise(x, (0, 2, 3)),
        [IMAGE],
    ),
    "group_norm": (
        lambda x: F.group_norm(x, 2),
        lambda x: normalise(x.reshape(4, 2, -1), -1).view(x.shape),
        [IMAGE],
    ),
    "mse_loss": (F.mse_loss, lambda x, y: (x - y).square().mean(), [MATRIX, MATRIX]),
    "cross_entropy": (
        F.cross_entropy,
        lambda x, labels: -log_softmax(x).gather(1, labels[:, None]).mean(),
        [MATRIX, 48],
    ),
    "embedding": (lambda w, rows: F.embedding(rows, w), lambda w, rows: w[rows], [MATRIX, 100]),
    "causal_attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        causal_attention,
        [HEADS, HEADS, HEADS],
    ),
}


# What PyTorch's kernels lose in fp16 and bf16, on each device.
ROUNDED_RESULT = "backward takes exp(x - result), with the result already rounded"
REAL_LOSSES = {
    "logsumexp": {"cpu": ROUNDED_RESULT, "cuda": ROUNDED_RESULT},
    "layer_norm": {"cpu": "backward sums the weight's and the bias's gradients in the narrow type"},
}
MISALIGNED = {"cuda": "the fused kernels are wrong, or fault, on a q that is off its alignment"}

# Otherwise cuDNN's fp32 convolution computes in TF32 for channels-last inputs.
torch.backends.cudnn.allow_tf32 = False


@check(name=list(OPS), dtype=DTYPES)
def pytorch_op(name, dtype):
    op, formula, shapes = OPS[name]
    args = [
        torch.randint(48, (shape,))
        if isinstance(shape, int)
        else torch.randn(shape, dtype=dtype, requires_grad=True)
        for shape in shapes
    ]
    known = REAL_LOSSES.get(name) if dtype != torch.float32 else None
    if name == "causal_attention":
        known = MISALIGNED
    if (name, dtype) == ("cumsum", torch.bfloat16):
        known = {"cuda": "the gradient's error is twice its budget"}
    return Case(op, formula, args=args, known_failure=known)
