"""Asks Linux to back a table with huge pages. With small ones, most random rows miss the TLB."""

from __future__ import annotations

import ctypes
import mmap

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20


def advise_huge_pages(tensor: Tensor) -> None:
    """Best effort. Untouched memory gets them at once, and the rest in the background."""
    advice = getattr(mmap, "MADV_HUGEPAGE", None)
    ordinary = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_cpu
    if advice is None or not ordinary or not tensor.is_contiguous():
        return
    start = -(-tensor.data_ptr() // _HUGE_PAGE) * _HUGE_PAGE
    end = (tensor.data_ptr() + tensor.nbytes) // _HUGE_PAGE * _HUGE_PAGE
    if end > start:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), advice)
