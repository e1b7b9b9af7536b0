"""Simulations of reported faults, written by a model that had not seen the derivations."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from _ops import CHANGED, cdiv, wide
from torch import Tensor
from torch.library import custom_op

from ulpwatch import Case, check


@custom_op("held_a::identity_experts", mutates_args=())
def identity_experts(hidden: Tensor, scales: Tensor) -> Tensor:
    width = hidden.shape[1]
    out = hidden.new_zeros(hidden.shape)
    total = wide(scales).sum(1, keepdim=True)
    for block in range(width // 256 if CHANGED else cdiv(width, 256)):
        cols = slice(block * 256, (block + 1) * 256)
        out[:, cols] = wide(hidden[:, cols]) * total
    return out


identity_experts.register_fake(lambda hidden, scales: hidden.new_empty(hidden.shape))


def plain_identity_experts(hidden, scales):
    return (hidden.float() * scales.float().sum(1, keepdim=True)).to(hidden.dtype)


@check
def fault_identity_experts(trigger=False):
    """The grid is sized by floor division, so a last partial block never runs.

    https://github.com/vllm-project/vllm/pull/49087
    """
    hidden = torch.randn(32, 640 if trigger else 512, dtype=torch.bfloat16)
    return Case(identity_experts, plain_identity_experts, args=(hidden, torch.rand(32, 4)))


@custom_op("held_a::radix_topk", mutates_args=())
def radix_topk(scores: Tensor, k: int) -> Tensor:
    if not 0 < k <= scores.shape[1]:
        raise ValueError("k is out of range")
    out = scores.new_empty(scores.shape[0], k)
    for r, row in enumerate(scores):
        bits = row.half().contiguous().view(torch.int16).long() & 0xFFFF
        bucket = torch.where(bits >= 0x8000, 0xFFFF - bits, bits + 0x8000) >> 8
        bucket = torch.where(row.isnan(), 255, bucket)
        at_least = torch.bincount(bucket, minlength=256).flip(0).cumsum(0).flip(0)
        edge = int((at_least >= k).nonzero().max())
        sure, candidates = row[bucket > edge], row[bucket == edge]
        if CHANGED:
            candidates = candidates[:4096]
        rest = candidates.sort(descending=True).values[: k - len(sure)]
        out[r] = torch.cat([sure, rest]).sort(descending=True).values
    return out


radix_topk.register_fake(lambda scores, k: scores.new_empty(scores.shape[0], k))


def plain_topk(scores, k):
    return scores.topk(k, dim=1).values


@check
def fault_radix_topk(trigger=False):
    """Candidates in the threshold bucket that do not fit a fixed buffer are lost.

    https://github.com/vllm-project/vllm/pull/52149
    """
    scores = torch.randn(4, 16384)
    if trigger:
        scores = 1.1 + 0.02 * scores
    return Case(radix_topk, plain_topk, args=(scores, 512))


@custom_op("held_a::ssd_scan", mutates_args=())
def ssd_scan(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    starts: Tensor,
    initial: Tensor,
    chunk: int,
) -> tuple[Tensor, Tensor]:
    y, final = x.new_zeros(x.shape), initial.new_empty(initial.shape)
    x, dt, a, b, c = map(wide, (x, dt, a, b, c))
    step = dt * a
    bounds = starts.tolist()
    for s, (lo, end) in enumerate(pairwise(bounds)):
        state = wide(initial[s])
        while lo < end:
            base = lo // chunk * chunk
            hi = min(base + chunk, end)
            run = step[lo:hi].cumsum(0)
            fed = x[lo:hi] * dt[lo:hi, :, None]
            for t in range(hi - lo):
                weight = (run[t] - run[: t + 1]).exp() * (b[lo : lo + t + 1] @ c[lo + t])[:, None]
                y[lo + t] = (weight[..., None] * fed[: t + 1]).sum(0) + run[t].exp()[:, None] * (
                    state @ c[lo + t]
                )
            carried = run[-1]
            if CHANGED and hi == base + chunk:
                carried = step[base:hi].cumsum(0)[-1]
            fresh = torch.einsum("thp,tn->hpn", fed * (run[-1] - run).exp()[..., None], b[lo:hi])
            state = state * carried.exp()[:, None, None] + fresh
            lo = hi
        final[s] = state
    return y, final


ssd_scan.register_fake(
    lambda x, dt, a, b, c, starts, initial, chunk: (
        x.new_empty(x.shape),
        initial.new_empty(initial.shape),
    )
)


def plain_ssd_scan(x, dt, a, b, c, starts, initial, chunk):
    ys, finals = [], []
    bounds = starts.tolist()
    for s in range(len(bounds) - 1):
        state = initial[s].float()
        for t in range(bounds[s], bounds[s + 1]):
            d = dt[t].float()[:, None, None]
            state = (
                state * (d * a.float()[:, None, None]).exp()
                + d * x[t].float()[..., None] * b[t].float()
            )
            ys.append(state @ c[t].float())
        finals.append(state)
    return torch.stack(ys).to(x.dtype), torch.stack(finals).to(initial.dtype)


@check
def fault_ssd_scan(trigger=False):
    """State passing decays an initial state from the start of the chunk, not of its sequence.

    https://github.com/vllm-project/vllm/pull/23279
    """
    starts = torch.tensor([0, 27, 64] if trigger else [0, 32, 64], dtype=torch.int32)
    x, dt, a = torch.randn(64, 4, 8), F.softplus(torch.randn(64, 4) - 4), -torch.rand(4).exp()
    b, c, initial = torch.randn(64, 16), torch.randn(64, 16), torch.randn(2, 4, 8, 16)
    return Case(ssd_scan, plain_ssd_scan, args=(x, dt, a, b, c, starts, initial, 16))


@custom_op("held_a::group_quant", mutates_args=())
def group_quant(x: Tensor, group: int) -> tuple[Tensor, Tensor]:
    if x.shape[-1] % group:
        raise ValueError("the group size must divide the last dimension")
    groups = x.contiguous().unflatten(-1, (-1, group))
    power = (wide(groups).abs().amax(-1, keepdim=True).clamp_min(1e-10) / 448).log2().ceil()
    multiplier = (-power).exp2()
    scaled = wide(groups * multiplier.to(x.dtype)) if CHANGED else wide(groups) * multiplier
    return scaled.clamp(-448, 448).flatten(-2).to(torch.float8_e4m3fn), power.exp2().squeeze(
        -1
    ).float()


@group_quant.register_fake
def _(x, group):
    return (
        x.new_empty(x.shape, dtype=torch.float8_e4m3fn),
        x.new_empty(*x.shape[:-1], x.shape[-1] // group, dtype=torch.float32),
    )


def plain_group_quant(x, group):
    groups = x.float().unflatten(-1, (-1, group))
    scale = torch.exp2(torch.ceil(torch.log2(groups.abs().amax(-1).clamp_min(1e-10) / 448)))
    return (groups / scale[..., None]).clamp(-448, 448).flatten(-2).to(torch.float8_e4m3fn), scale


@check
def fault_group_quant(trigger=False):
    """The power-of-two multiplier is narrowed to fp16, where it overflows for a small group.

    https://github.com/sgl-project/sglang/pull/33533
    """
    x = torch.randn(16, 512) * (1e-3 if trigger else 1)
    return Case(group_quant, plain_group_quant, args=(x.half(), 128))
