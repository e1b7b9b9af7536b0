"""Faults of state: caches, buffers, mutated arguments and optimizers fused into backward."""

import torch
from _changes import BF16, changed, op, randn, unary
from torch import nn

from ulpwatch import Case, check

_cache = {}


def normalise(x):
    return (x / x.abs().amax()).contiguous()


@check()
def faulty_cache_keyed_on_shape():
    def cached(x):
        return (x / _cache.setdefault(x.shape, x.abs().amax())).contiguous()

    return Case(unary("by_shape", normalise, cached), normalise, args=(randn(12, 20),))


@check()
def faulty_cache_keyed_on_tensor():
    def cached(x):
        scale, _ = _cache.setdefault(x.data_ptr(), (x.abs().amax(), x))
        return (x / scale).contiguous()

    return Case(unary("by_address", normalise, cached), normalise, args=(randn(12, 20),))


class RunningVariance(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.update = update
        self.register_buffer("variance", torch.ones(16))

    def forward(self, x):
        self.update(self.variance, x)
        return x - x.mean(0)


def update_variance(variance, x, correction=1):
    variance.lerp_(x.var(0, correction=correction), 0.1)


@check()
def faulty_running_statistic_biased():
    kernel = op(
        "running",
        "(Tensor(a!) variance, Tensor x) -> ()",
        lambda variance, x: update_variance(variance, x, changed(1, 0)),
        fake=lambda variance, x: None,
    )
    return Case(RunningVariance(kernel), RunningVariance(update_variance), args=(randn(512, 16),))


@check()
def faulty_in_place_update_lost():
    def step(weights, gradient):
        body = changed(weights.shape[0], weights.shape[0] // 16 * 16)
        weights[:body] = (weights[:body].float() - 0.5 * gradient[:body].float()).to(BF16)

    def plain(weights, gradient):
        weights.sub_(gradient, alpha=0.5)

    schema = "(Tensor(a!) weights, Tensor gradient) -> ()"
    kernel = op("lost_update", schema, step, fake=lambda weights, gradient: None)
    return Case(kernel, plain, args=(randn(70, dtype=BF16), randn(70, dtype=BF16)))


class MomentumInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, velocity):
        ctx.state = x, weight, velocity
        return x @ weight

    @staticmethod
    def backward(ctx, g):
        x, weight, velocity = ctx.state
        grad_x = g @ weight.T
        momentum_step(weight.data, velocity, x.detach().T @ g)
        return grad_x, None, None


def _momentum_step(weight, velocity, gradient):
    velocity.mul_(changed(0.9, 0.0)).add_(gradient)
    weight.sub_(velocity, alpha=0.01)


momentum_step = op(
    "momentum_step",
    "(Tensor(a!) weight, Tensor(b!) velocity, Tensor gradient) -> ()",
    _momentum_step,
    fake=lambda weight, velocity, gradient: None,
)


class Dense(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.weight = nn.Parameter(randn(24, 16))
        if fused:
            self.register_buffer("velocity", torch.zeros(24, 16))

    def forward(self, x):
        if hasattr(self, "velocity"):
            return MomentumInBackward.apply(x, self.weight, self.velocity)
        return x @ self.weight


@check()
def faulty_fused_optimizer_forgets_momentum():
    return Case(
        Dense(fused=True),
        Dense(fused=False),
        args=(randn(32, 24, grad=True),),
        steps=3,
        optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.01, momentum=0.9),
    )


@check()
def faulty_dropout_not_rescaled():
    def dropout(x):
        return x * (torch.rand(x.shape, device=x.device) > 0.1) / changed(0.9, 1.0)

    kernel = op("dropout", "(Tensor x) -> Tensor", lambda x: dropout(x).contiguous())
    return Case(kernel, lambda x: nn.functional.dropout(x, 0.1), args=(randn(64, 64),), random=True)
