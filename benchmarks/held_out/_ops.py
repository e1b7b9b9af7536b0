"""Helpers for the held-out changes. CATALOGUE_SIDE picks the good side or the changed one.

`fault_x(trigger=True)` builds the input that shows the fault, and ulpwatch never passes it.
"""

import os

import torch

CHANGED = os.environ.get("CATALOGUE_SIDE") == "after"


def wide(t):
    return t if t.dtype == torch.float64 else t.float()


def cdiv(a, b):
    return -(-a // b)


def like_first(x, *rest):
    return x.new_empty(x.shape)


def store(like, value):
    return like.new_empty(like.shape).copy_(value)
