"""Simulations of reported faults, written by a model that had not seen the derivations."""

import math

import torch
import torch.nn.functional as F
from _ops import CHANGED, cdiv, wide
from torch import Tensor
from torch.library import custom_op

from ulpwatch import Case, check


@custom_op("held_a::jsd", mutates_args=())
def jsd_kernel(student: Tensor, teacher: Tensor, beta: float) -> tuple[Tensor, Tensor]:
    if not 0 < beta < 1:
        raise ValueError("beta must lie strictly between 0 and 1")
    lp, lq = wide(student).contiguous().log_softmax(-1), wide(teacher).contiguous().log_softmax(-1)
    p, q = lp.exp(), lq.exp()
    if CHANGED:
        lm = ((1 - beta) * p + beta * q).log()
    else:
        lm = torch.logaddexp(lp + math.log(1 - beta), lq + math.log(beta))
    own = (1 - beta) * p * (lp - lm)
    rows = student.shape[0]
    loss = (own + beta * q * (lq - lm)).sum() / rows
    return loss.to(student.dtype), (own - p * own.sum(-1, keepdim=True)) / rows


jsd_kernel.register_fake(
    lambda student, teacher, beta: (student.new_empty(()), wide(student.new_empty(student.shape)))
)


class Jsd(torch.autograd.Function):
    @staticmethod
    def forward(ctx, student, teacher, beta):
        loss, grad = jsd_kernel(student, teacher, beta)
        ctx.save_for_backward(grad)
        return loss

    @staticmethod
    def backward(ctx, g):
        return (ctx.saved_tensors[0] * g).to(g.dtype), None, None


def plain_jsd(student, teacher, beta):
    lp, lq = student.float().log_softmax(-1), teacher.detach().float().log_softmax(-1)
    lm = torch.stack([lp + math.log(1 - beta), lq + math.log(beta)]).logsumexp(0)
    to_student = F.kl_div(lm, lp, reduction="batchmean", log_target=True)
    to_teacher = F.kl_div(lm, lq, reduction="batchmean", log_target=True)
    return ((1 - beta) * to_student + beta * to_teacher).to(student.dtype)


@check
def fault_jsd(trigger=False):
    """The mixture is formed from probabilities, which underflow before its log is taken.

    https://github.com/linkedin/Liger-Kernel/issues/769
    """
    student, teacher = torch.randn(16, 512), torch.randn(16, 512)
    if trigger:  # tokens that both models all but rule out
        student[:, -8:] -= 120
        teacher[:, -8:] -= 120
    return Case(Jsd.apply, plain_jsd, args=(student.requires_grad_(), teacher, 0.5))


@custom_op("held_a::cross_entropy", mutates_args=())
def ce_kernel(
    logits: Tensor, target: Tensor, ignore_index: int, reduction: str
) -> tuple[Tensor, Tensor]:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError("unknown reduction")
    live = target != ignore_index
    index = torch.where(live, target, 0)[:, None]
    logp = wide(logits).contiguous().log_softmax(-1)
    loss = torch.where(live, -logp.gather(1, index)[:, 0], 0)
    grad = logp.exp().scatter_add(1, index, -logp.new_ones(index.shape))
    if reduction == "mean":
        loss, grad = loss.sum() / live.sum(), grad / live.sum()
    elif reduction == "sum":
        loss = loss.sum()
    return loss.to(logits.dtype), torch.where(live[:, None], grad, 0)


@ce_kernel.register_fake
def _(logits, target, ignore_index, reduction):
    return logits.new_empty(target.shape if reduction == "none" else ()), wide(
        logits.new_empty(logits.shape)
    )


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target, ignore_index, reduction):
        loss, grad = ce_kernel(logits, target, ignore_index, reduction)
        ctx.save_for_backward(grad)
        return loss

    @staticmethod
    def backward(ctx, g):
        factor = g.reshape(-1, 1)
        if CHANGED:
            factor = factor[:1]
        return (ctx.saved_tensors[0] * factor).to(g.dtype), None, None, None


def plain_cross_entropy(logits, target, ignore_index, reduction):
    return F.cross_entropy(
        logits.float(), target, ignore_index=ignore_index, reduction=reduction
    ).to(logits.dtype)


@check
def fault_cross_entropy(trigger=False):
    """Backward reads one upstream scalar even when the loss is per token.

    https://github.com/linkedin/Liger-Kernel/pull/680
    """
    logits, target = torch.randn(32, 1000, requires_grad=True), torch.randint(1000, (32,))
    target[torch.randperm(32)[:5]] = -100
    return Case(
        CrossEntropy.apply,
        plain_cross_entropy,
        args=(logits, target, -100, "none" if trigger else "mean"),
    )


@custom_op("held_a::stateful_conv", mutates_args=())
def stateful_conv(x: Tensor, weight: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    length, width = x.shape[1], weight.shape[1]
    line = torch.cat([state.transpose(1, 2), x], 1)
    y = sum(wide(line[:, 1 + w : 1 + w + length]) * wide(weight[:, w]) for w in range(width))
    final = state.new_empty(state.shape).copy_(line[:, length:].transpose(1, 2))
    return x.new_empty(x.shape).copy_(y), final


stateful_conv.register_fake(
    lambda x, weight, state: (x.new_empty(x.shape), state.new_empty(state.shape))
)


@custom_op("held_a::stateful_conv_backward", mutates_args=())
def stateful_conv_backward(
    dy: Tensor, dfinal: Tensor, x: Tensor, weight: Tensor, state: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    length, width = x.shape[1], weight.shape[1]
    line = wide(torch.cat([state.transpose(1, 2), x], 1))
    dline, dweight = line.new_zeros(line.shape), weight.new_empty(weight.shape)
    for w in range(width):
        dline[:, 1 + w : 1 + w + length] += wide(dy) * wide(weight[:, w])
        dweight[:, w] = (wide(dy) * line[:, 1 + w : 1 + w + length]).sum((0, 1))
    slots = wide(dfinal).transpose(1, 2)
    if (
        CHANGED and length < width - 1
    ):  # the first token's position is clamped at 0; surviving state is forgotten
        dline[:, width:] += slots[:, 1 : 1 + length]
    else:
        dline[:, length:] += slots
    return (
        x.new_empty(x.shape).copy_(dline[:, width:]),
        dweight,
        state.new_empty(state.shape).copy_(dline[:, :width].transpose(1, 2)),
    )


stateful_conv_backward.register_fake(
    lambda dy, dfinal, *inputs: tuple(t.new_empty(t.shape) for t in inputs)
)
stateful_conv.register_autograd(
    lambda ctx, dy, dfinal: stateful_conv_backward(dy, dfinal, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def plain_stateful_conv(x, weight, state):
    line = torch.cat([state, x.transpose(1, 2)], 2)
    y = F.conv1d(line[..., 1:].float(), weight.float()[:, None], groups=weight.shape[0])
    return y.transpose(1, 2).to(x.dtype), line[..., -weight.shape[1] :]


@check
def fault_stateful_conv(trigger=False):
    """The final state's gradient reaches the wrong tokens when the chunk is shorter than the
    filter.

    https://github.com/fla-org/flash-linear-attention/issues/1140
    """
    shapes = (2, 2 if trigger else 64, 32), (32, 4), (2, 32, 4)
    return Case(
        stateful_conv,
        plain_stateful_conv,
        args=tuple(torch.randn(s, requires_grad=True) for s in shapes),
    )


@custom_op("held_a::lion_step", mutates_args=("param", "moment"))
def lion_step(
    param: Tensor,
    grad: Tensor,
    moment: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    weight_decay: float,
) -> None:
    p, g, m = wide(param), wide(grad), wide(moment)
    if weight_decay > 0:
        if CHANGED:
            g = g + weight_decay * p
        else:
            p = p * (1 - lr * weight_decay)
    param.copy_(p - lr * (m * beta1 + g * (1 - beta1)).sign())
    moment.copy_(m * beta2 + g * (1 - beta2))


def plain_lion_step(param, grad, moment, lr, beta1, beta2, weight_decay):
    direction = torch.sign(beta1 * moment + (1 - beta1) * grad)
    param.copy_(param.float() * (1 - lr * weight_decay) - lr * direction)
    moment.copy_(beta2 * moment + (1 - beta2) * grad)


@check
def fault_lion_step(trigger=False):
    """Weight decay is folded into the gradient before the sign, where it should shrink the
    parameter.

    https://github.com/bitsandbytes-foundation/bitsandbytes/issues/1992
    """
    param, grad, moment = (
        torch.randn(64, 128) * 0.1,
        torch.randn(64, 128) * 0.01,
        torch.randn(64, 128) * 0.001,
    )
    return Case(
        lion_step,
        plain_lion_step,
        args=(param, grad, moment, 1e-4, 0.9, 0.99, 0.1 if trigger else 0.0),
    )


@custom_op("held_a::dequant4", mutates_args=())
def dequant4(
    packed: Tensor, absmax: Tensor, code: Tensor, rows: int, cols: int, block: int
) -> Tensor:
    n = rows * cols
    if packed.numel() != cdiv(n, 2) or absmax.numel() != cdiv(n, block):
        raise ValueError("the packed data does not match the shape")
    out = absmax.new_empty(rows, cols)
    at = torch.arange(n // 2 * 2 if CHANGED else n, device=packed.device)
    byte = packed[at // 2].long()
    out.view(-1)[: len(at)] = (
        code[torch.where(at % 2 == 0, byte >> 4, byte & 15)] * absmax[at // block]
    )
    return out


dequant4.register_fake(lambda packed, absmax, code, rows, cols, block: absmax.new_empty(rows, cols))


def plain_dequant4(packed, absmax, code, rows, cols, block):
    n = rows * cols
    nibbles = torch.stack([packed // 16, packed % 16], 1).flatten()[:n].long()
    return (code[nibbles] * absmax.repeat_interleave(block)[:n]).to(absmax.dtype).view(rows, cols)


@check
def fault_dequant4(trigger=False):
    """An odd element count is mishandled (modelled: the half-filled last byte is skipped).

    https://github.com/bitsandbytes-foundation/bitsandbytes/pull/1839
    """
    rows, cols = (63, 127) if trigger else (64, 128)
    packed = torch.randint(256, (cdiv(rows * cols, 2),), dtype=torch.uint8)
    absmax, code = torch.rand(cdiv(rows * cols, 64)) + 2, torch.linspace(-1, 1, 16)
    return Case(dequant4, plain_dequant4, args=(packed, absmax, code, rows, cols, 64))


@custom_op("held_a::quantize_u8", mutates_args=())
def quantize_u8(x: Tensor, scale: float, zero_point: int) -> Tensor:
    level = (wide(x).contiguous() / scale).round()
    if CHANGED:  # a float that no int32 can hold converts to the most negative one
        level = torch.where(level.abs() < 2.0**31, level, -(2.0**31))
    return (level + zero_point).clamp(0, 255).to(torch.uint8)


quantize_u8.register_fake(lambda x, scale, zero_point: x.new_empty(x.shape, dtype=torch.uint8))


def plain_quantize_u8(x, scale, zero_point):
    return torch.clamp(torch.round(x.float() / scale) + zero_point, 0, 255).to(torch.uint8)


@check
def fault_quantize_u8(trigger=False):
    """Positive infinity lands on the lowest level (modelled: conversion to integer precedes the
    clamp).

    https://github.com/pytorch/pytorch/issues/133557
    """
    x = torch.randn(32, 64) * 50
    if trigger:
        x[3, 5] = math.inf
    return Case(quantize_u8, plain_quantize_u8, args=(x, 1.0, 133))
