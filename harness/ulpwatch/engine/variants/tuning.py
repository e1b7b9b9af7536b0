"""Takes the choice of a configuration away from Triton's autotuner.

Its choice rests on timings, so it would differ between runs, and tuning for each size is slow.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ulpwatch.engine.variants.derivation import NotDerivable


@contextmanager
def pinned(wanted: tuple[str, str] | None) -> Iterator[dict[str, list[str]]]:
    """Runs one kernel in the `wanted` configuration, and each other in the first that it allows.

    It gives the configurations of every autotuned kernel that the block launches.
    """
    launched: dict[str, list[str]] = {}
    if (module := sys.modules.get("triton.runtime.autotuner")) is None:
        yield launched
        return
    original = module.Autotuner.run

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        kernel = tuner.base_fn.__name__
        launched.setdefault(kernel, [_name(config) for config in tuner.configs])
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        allowed = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        if wanted and wanted[0] == kernel:
            allowed = [config for config in allowed if _name(config) == wanted[1]]
            if not allowed:
                raise NotDerivable("the autotuner rules that configuration out for this input")
        for config in allowed:
            try:
                with patch.object(tuner, "configs", [config]):
                    return original(tuner, *args, **kwargs)
            except module.OutOfResources:  # The autotuner skips these too.
                continue
        raise NotDerivable("the device cannot run that configuration")

    with patch.object(module.Autotuner, "run", run):
        yield launched


def _name(config: Any) -> str:
    settings = config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return ",".join(f"{key}={value}" for key, value in settings.items())
