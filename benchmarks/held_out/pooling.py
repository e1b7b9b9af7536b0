"""Simulations of reported faults, written by a model that had not seen the derivations."""

import math

import torch
import torch.nn.functional as F
from _ops import CHANGED, cdiv, store, wide
from torch import Tensor
from torch.library import custom_op

from ulpwatch import Case, check


@custom_op("held_b::avg_pool", mutates_args=())
def avg_pool(x: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    if 2 * padding > kernel:
        raise ValueError("the padding exceeds half the kernel")
    windows = F.pad(wide(x), [padding] * 4).unfold(2, kernel, stride).unfold(3, kernel, stride)
    mean = windows.sum((-1, -2)) / kernel**2
    return x.new_empty(mean.shape).copy_(mean)


@avg_pool.register_fake
def _(x, kernel, stride, padding):
    return x.new_empty(
        *x.shape[:2], *((n + 2 * padding - kernel) // stride + 1 for n in x.shape[2:])
    )


@custom_op("held_b::avg_pool_backward", mutates_args=())
def avg_pool_backward(g: Tensor, x: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    n, c, h, w = x.shape
    canvas = wide(g.new_zeros(n, c, h + 2 * padding, w + 2 * padding))
    for i in range(kernel):
        for j in range(kernel):
            canvas[:, :, i::stride, j::stride][:, :, : g.shape[2], : g.shape[3]] += (
                wide(g) / kernel**2
            )
    nhwc = x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()
    shift = 0 if CHANGED and nhwc else padding
    return store(x, canvas[:, :, shift : shift + h, shift : shift + w])


avg_pool_backward.register_fake(lambda g, x, *rest: x.new_empty(x.shape))


def keep_input(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.options = inputs[1:]


avg_pool.register_autograd(
    lambda ctx, g: (avg_pool_backward(g, *ctx.saved_tensors, *ctx.options), None, None, None),
    setup_context=keep_input,
)


def plain_avg_pool(x, kernel, stride, padding):
    return F.avg_pool2d(x, kernel, stride, padding)


@check
def fault_avg_pool(trigger=False):
    """The channels-last backward omits the padding from its coordinates.

    https://github.com/pytorch/pytorch/issues/188344
    """
    x = torch.randn(4, 8, 8, 8).contiguous(memory_format=torch.channels_last).requires_grad_()
    return Case(avg_pool, plain_avg_pool, args=(x, 3, 1, 1 if trigger else 0))


class MaxPool3d(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, kernel, stride):
        y, where = F.max_pool3d(x.contiguous(), kernel, stride, return_indices=True)
        ctx.save_for_backward(where)
        ctx.shape = x.shape
        return y

    @staticmethod
    def backward(ctx, g):
        height, width = g.shape[-2:]
        if CHANGED:
            height, width = width, height
        covered = (
            ...,
            slice(cdiv(height, 8) * 8),
            slice(cdiv(width, 32) * 32),
        )  # blocks of 8 x 32 threads
        dx = wide(g.new_zeros(ctx.shape)).flatten(-3)
        dx.scatter_add_(-1, ctx.saved_tensors[0][covered].flatten(-3), wide(g[covered]).flatten(-3))
        return dx.view(ctx.shape).to(g.dtype), None, None


def plain_max_pool3d(x, kernel, stride):
    return F.max_pool3d(x, kernel, stride)


@check
def fault_max_pool3d(trigger=False):
    """Backward's launcher gets height and width in the wrong order, so its grid may fall short.

    https://github.com/pytorch/pytorch/pull/36820
    """
    x = torch.randn(2, 3, 6, 40 if trigger else 6, 6, requires_grad=True)
    return Case(MaxPool3d.apply, plain_max_pool3d, args=(x, 2, 2))


def box_axis(lo, hi, bins, scale, samples, aligned, at_least_one):
    """Sample positions along one side of a box, as (bins, samples)."""
    size = (hi - lo) * scale
    if at_least_one:
        size = size.clamp_min(1)
    n = samples if samples > 0 else max(math.ceil(float(size) / bins), 1)
    ticks = (torch.arange(bins * n, device=lo.device).to(lo.dtype) + 0.5) / (bins * n)
    return (lo * scale - (0.5 if aligned else 0) + ticks * size).view(bins, n)


@custom_op("held_b::roi_align", mutates_args=())
def roi_align(
    x: Tensor, boxes: Tensor, image: Tensor, bins: int, scale: float, samples: int, aligned: bool
) -> Tensor:
    def taps(lo, hi, extent):
        at = box_axis(lo, hi, bins, scale, samples, aligned, CHANGED or not aligned)
        inside = (at >= -1) & (at <= extent)
        at = at.clamp(0, extent - 1)
        below = at.nan_to_num().floor()
        return below.long(), (below.long() + 1).clamp_max(extent - 1), at - below, inside

    out = x.new_empty(len(boxes), x.shape[1], bins, bins)
    for r, (x1, y1, x2, y2) in enumerate(wide(boxes)):
        v = wide(x[image[r]])
        for lo, hi, extent in ((x1, x2, x.shape[3]), (y1, y2, x.shape[2])):
            below, above, part, inside = taps(lo, hi, extent)
            v = ((v[..., below] * (1 - part) + v[..., above] * part) * inside).mean(-1).mT
        out[r] = v
    return out


roi_align.register_fake(
    lambda x, boxes, image, bins, *rest: x.new_empty(boxes.shape[0], x.shape[1], bins, bins)
)


def plain_roi_align(x, boxes, image, bins, scale, samples, aligned):
    h, w = x.shape[2:]
    out = []
    for (x1, y1, x2, y2), i in zip(boxes.float(), image.tolist(), strict=False):
        ys = box_axis(y1, y2, bins, scale, samples, aligned, not aligned)
        xs = box_axis(x1, x2, bins, scale, samples, aligned, not aligned)
        gy, gx = torch.meshgrid(ys.flatten(), xs.flatten(), indexing="ij")
        grid = torch.stack([(2 * gx + 1) / w - 1, (2 * gy + 1) / h - 1], -1)
        seen = F.grid_sample(
            x[i : i + 1].float(), grid[None], padding_mode="border", align_corners=False
        )
        seen = seen * ((gy >= -1) & (gy <= h) & (gx >= -1) & (gx <= w))
        out.append(F.avg_pool2d(seen, (ys.shape[1], xs.shape[1])))
    return torch.cat(out).to(x.dtype)


@check
def fault_roi_align(trigger=False):
    """Boxes are widened to one pixel even in aligned mode.

    https://github.com/pytorch/vision/pull/2443
    """
    boxes = torch.tensor([[0.0, 0, 9, 9], [0, 5, 4, 9], [5, 5, 9, 9], [1, 2, 8, 6]])
    if trigger:
        boxes[2] = torch.tensor([5.0, 5, 5.4, 5.3])
    x, image = torch.rand(2, 16, 10, 10), torch.tensor([0, 0, 0, 1])
    return Case(roi_align, plain_roi_align, args=(x, boxes, image, 5, 1.0, 2, True))
