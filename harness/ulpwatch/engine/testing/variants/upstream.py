"""Reaches the upstream gradients of a test's backward calls, even those that it does not write."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ulpwatch.engine.testing.variants.rewriting import HOOKS
from ulpwatch.engine.testing.variants.tensor_edits import Edit


@contextmanager
def editing_upstream(edit: Edit) -> Iterator[None]:
    """The op and its reference get the same change. Calls that the package makes get none."""
    backward, grad = torch.autograd.backward, torch.autograd.grad

    def edited_backward(tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> Any:
        return backward(tensors, _edited(tensors, grad_tensors, edit), *args, **kwargs)

    def edited_grad(outputs: Any, inputs: Any, grad_outputs: Any = None, *a: Any, **k: Any) -> Any:
        return grad(outputs, inputs, _edited(outputs, grad_outputs, edit), *a, **k)

    with patch.multiple(torch.autograd, backward=edited_backward, grad=edited_grad):
        yield


def _edited(roots: Any, gradients: Any, edit: Edit) -> Any:
    caller = sys._getframe(2)
    while caller.f_back and caller.f_globals.get("__name__") == "torch._tensor":
        caller = caller.f_back
    if HOOKS not in caller.f_globals:
        return gradients
    roots = roots if isinstance(roots, Sequence) else [roots]
    if not isinstance(gradients, Sequence):
        gradients = [gradients] * len(roots)
    return [_of_root(root, one, edit) for root, one in zip(roots, gradients, strict=True)]


def _of_root(root: Any, gradient: Tensor | None, edit: Edit) -> Tensor | None:
    if gradient is not None:
        return edit(gradient)
    if not isinstance(root, Tensor) or root.grad_fn is None or root.numel() != 1:
        return None
    if root.grad_fn.name() in ("SumBackward0", "MeanBackward0") and _is_the_tests_own(root):
        root.grad_fn.register_hook(lambda summed, _: (edit(summed[0]),))
        return None
    return edit(torch.ones_like(root))


def _is_the_tests_own(root: Tensor) -> bool:
    """A loss may end in a mean on one side only, so only `y.sum().backward()` is looked behind."""
    caller = sys._getframe(1)
    while caller.f_back and HOOKS not in caller.f_globals:
        caller = caller.f_back
    return not any(value is root for value in caller.f_locals.values())
