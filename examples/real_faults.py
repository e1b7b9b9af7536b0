"""Four faults that shipped, in torch 2.13.0 and fbgemm-gpu-cpu 1.8.0. Each check here fails."""

import fbgemm_gpu  # noqa: F401  (it registers the ops)
import torch
import torch.nn.functional as F

from ulpwatch import Case, Dynamic, check


def plain_permute(permute, lengths, values, weights):
    sizes, order = lengths.sum(1).tolist(), permute.tolist()
    values, weights = (torch.cat([x.split(sizes)[i] for i in order]) for x in (values, weights))
    return lengths[permute], values, weights


@check()
def fbgemm_permute_with_repeats():
    """The backward applies the inverse permutation, which a repeated feature does not have."""
    permute = torch.tensor([0, 0, 1], dtype=torch.int32)
    args = permute, torch.full((3, 1), 2), torch.arange(6), torch.randn(6, requires_grad=True)
    return Case(torch.ops.fbgemm.permute_2D_sparse_data, plain_permute, args=args, modes=["eager"])


@check()
def fused_sgd_in_bf16():
    """The vectorised body never stores its result (pytorch issue 191763)."""

    def fused(weights, gradient):
        parameter = torch.nn.Parameter(weights.clone())
        parameter.grad = gradient
        torch.optim.SGD([parameter], lr=0.5, fused=True).step()
        return parameter.detach()

    args = torch.randn(2, 70, dtype=torch.bfloat16).unbind()
    return Case(fused, lambda w, g: w - 0.5 * g, args=args, modes=["eager"], device="cpu")


@check()
def remainder_of_large_floats():
    """Compiled, the result is far outside [0, 7) (pytorch issue 198057)."""

    def remainder(x):
        return x % 7

    return Case(remainder, remainder, args=(torch.logspace(9, 18, 32),), modes=["eager", "compile"])


@check(limit=Dynamic(0.5, 1.5, 3.5, 6.5))
def clamped_swiglu(limit):
    """Compiled, the limit goes stale from its third value on (pytorch issue 194976)."""

    def swiglu(x, y, limit):
        return F.silu(x).clamp(max=limit) * y.clamp(-limit, limit)

    args = *(torch.randn(16, 64, requires_grad=True) for _ in range(2)), limit
    return Case(swiglu, swiglu, args=args, modes=["eager", "compile"])
