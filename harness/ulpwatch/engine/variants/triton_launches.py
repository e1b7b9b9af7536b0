"""Watches the Triton kernels that a call launches, and takes the choice away from the autotuner.

Its choice rests on timings, so it would differ between runs, and tuning for each size is slow.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.kernels.triton import config_name
from ulpwatch.engine.variants.cost import Stopwatch


@dataclass
class Launches:
    """What Triton did during some calls.

    Attributes:
        configs: The configurations of each autotuned kernel.
        interpreted: Whether a kernel ran in Triton's interpreter.
        steps: How many values the interpreter has computed, which its time follows.
    """

    configs: dict[str, list[str]] = field(default_factory=dict)
    interpreted: bool = False
    steps: int = 0
    compiling: Stopwatch = field(default_factory=Stopwatch)

    @contextmanager
    def pinned(self, wanted: Mapping[str, str]) -> Iterator[None]:
        """Runs some kernels in their `wanted` configuration, and others in the first that works."""

        def tune(run: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
            return self._run_pinned(run, wanted, tuner, args, kwargs)

        def interpret(run: Any, *args: Any, **kwargs: Any) -> Any:
            self.interpreted = True
            return run(*args, **kwargs)

        def step(run: Any, *args: Any, **kwargs: Any) -> Any:
            self.steps += 1
            return run(*args, **kwargs)

        def build(run: Any, *args: Any, **kwargs: Any) -> Any:
            with self.compiling.running():
                return run(*args, **kwargs)

        with ExitStack() as stack:
            for module, owner, method, wrapper in [
                ("autotuner", "Autotuner", "run", tune),
                ("interpreter", "GridExecutor", "__call__", interpret),
                ("interpreter", "TensorHandle", "__post_init__", step),
                ("jit", "JITFunction", "_do_compile", build),
            ]:
                kind = getattr(sys.modules.get(f"triton.runtime.{module}"), owner, None)
                if kind is not None and hasattr(kind, method):
                    wrapped = _wrapping(getattr(kind, method), wrapper)
                    stack.enter_context(patch.object(kind, method, wrapped))
            yield

    def _run_pinned(
        self, run: Any, wanted: Mapping[str, str], tuner: Any, args: Any, kwargs: Any
    ) -> Any:
        errors = sys.modules["triton.runtime.errors"]
        failed_assert = sys.modules["triton.compiler.errors"].CompileTimeAssertionFailure
        kernel = tuner.base_fn.__name__
        self.configs.setdefault(kernel, [config_name(config) for config in tuner.configs])
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        allowed = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        if kernel in wanted:
            allowed = [config for config in allowed if config_name(config) == wanted[kernel]]
            if not allowed:
                raise NotDerivable("the autotuner rules that configuration out for this input")
        for config in allowed:
            try:
                with patch.object(tuner, "configs", [config]):
                    return run(tuner, *args, **kwargs)
            except (errors.OutOfResources, errors.PTXASError, failed_assert):
                # The autotuner skips these too, but raises once it has none left.
                if config is allowed[-1] and kernel not in wanted:
                    raise
        raise NotDerivable("the device cannot run that configuration")


def _wrapping(method: Any, wrapper: Any) -> Any:
    return lambda *args, **kwargs: wrapper(method, *args, **kwargs)
