import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 16})], key=[])
@triton.jit
def _double(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < count), mask=at < count)


_double.cache[("torch.float32", "torch.float32")] = _double.configs[0]  # Tuning needs a GPU.


def double(x):
    out = torch.zeros(x.shape)
    _double[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x.contiguous(), out, x.numel())
    return out
