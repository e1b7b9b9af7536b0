"""Makes custom ops of the launchers in changes.cu. The config's `env` names the built library."""

import ctypes
import os

import torch

CHANGED = os.environ["CHANGED"] == "1"
built = ctypes.CDLL(os.environ["LAUNCHERS"])
library = torch.library.Library("changes", "FRAGMENT")


def op(name, launcher, flag, per_row=False):
    def allocate(x):
        return x.new_empty(x.shape[:1] if per_row else x.shape)

    def kernel(x):
        rows, columns = x.shape
        if x.dtype != (torch.bfloat16 if "bf16" in launcher else torch.float32):
            raise TypeError(f"{name} does not take {x.dtype}")
        x, y = x.contiguous(), allocate(x)
        pointers = map(ctypes.c_void_p, (x.data_ptr(), y.data_ptr()))
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        getattr(built, launcher)(
            *pointers, *map(ctypes.c_int64, (rows, columns)), int(flag), stream
        )
        return y

    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, kernel, "CUDA")
    torch.library.register_fake(f"changes::{name}", allocate, lib=library)
    return getattr(torch.ops.changes, name).default
