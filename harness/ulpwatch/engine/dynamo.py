"""Keeping the harness's own code away from Dynamo, without importing it. That takes seconds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from torch._C._dynamo import eval_frame
from torch.utils._python_dispatch import TorchDispatchMode

Function = TypeVar("Function", bound=Callable[..., Any])


def hidden_from_dynamo(function: Function) -> Function:
    """Dynamo would otherwise compile it, and what it calls, as if it were the user's code."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def passed_over_by_dynamo(function: Function) -> Function:
    """For a wrapper of the user's code. Dynamo treats what it calls as it would without it."""
    actions = eval_frame._FrameAction
    strategy = eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function


class DispatchMode(TorchDispatchMode):
    """A dispatch mode that Dynamo leaves alone."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()  # type: ignore[no-untyped-call, unused-ignore]
        hidden_from_dynamo(cls.__torch_dispatch__)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Torch's own way to do so imports it.
