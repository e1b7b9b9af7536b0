"""Twenty activations and norms that compute in float32, for `benchmarks/wait.py` to change."""

import torch
import torch.nn.functional as F


def silu(x):
    wide = x.float()
    return (wide * torch.sigmoid(wide)).to(x.dtype)


def softplus(x):
    wide = x.float()
    return (wide.clamp(min=0) + torch.log1p(torch.exp(-wide.abs()))).to(x.dtype)


def mish(x):
    wide = x.float()
    return (wide * torch.tanh(F.softplus(wide))).to(x.dtype)


def gelu(x):
    wide = x.float()
    return (0.5 * wide * torch.erfc(-wide * 0.5**0.5)).to(x.dtype)


def quick_gelu(x):
    wide = x.float()
    return (torch.sigmoid(1.702 * wide) * wide).to(x.dtype)


def softsign(x):
    wide = x.float()
    return (wide / (1 + wide.abs())).to(x.dtype)


def relu6(x):
    wide = x.float()
    return wide.clamp(0, 6).to(x.dtype)


def leaky_relu(x):
    wide = x.float()
    return (torch.where(wide > 0, wide, 0.01 * wide)).to(x.dtype)


def squared_relu(x):
    wide = x.float()
    return (torch.relu(wide) * wide).to(x.dtype)


def log_sigmoid(x):
    wide = x.float()
    return (-F.softplus(-wide)).to(x.dtype)


def soft_cap(x):
    wide = x.float()
    return (30 * torch.tanh(wide / 30)).to(x.dtype)


def softmax(x):
    wide = x.float()
    return (torch.exp(wide - wide.logsumexp(-1, keepdim=True))).to(x.dtype)


def log_softmax(x):
    wide = x.float()
    return (wide - wide.logsumexp(-1, keepdim=True)).to(x.dtype)


def rms_norm(x):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def layer_norm(x):
    wide = x.float()
    variance, mean = torch.var_mean(wide, -1, correction=0, keepdim=True)
    return ((wide - mean) * torch.rsqrt(variance + 1e-5)).to(x.dtype)


def l2_norm(x):
    wide = x.float()
    return (wide / wide.norm(dim=-1, keepdim=True).clamp(min=1e-12)).to(x.dtype)


def centre(x):
    wide = x.float()
    return (wide - wide.sum(-1, keepdim=True) / wide.shape[-1]).to(x.dtype)


def glu(x):
    value, gate = x.float().chunk(2, -1)
    return (value * torch.sigmoid(gate)).to(x.dtype)


def swiglu(x):
    value, gate = x.float().chunk(2, -1)
    return (value * gate * torch.sigmoid(gate)).to(x.dtype)


def rotate_half(x):
    value, gate = x.float().chunk(2, -1)
    return (torch.cat([-gate, value], -1)).to(x.dtype)
