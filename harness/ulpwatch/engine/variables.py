"""Makes a variable that a suite sets at its top count as if the suite had been imported first.

Torch and Triton read many variables as they are imported, which the zygote does before any suite.
So once an engine has seen a suite set some, the zygote starts afresh with them. This module must
not import torch.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

#: It holds those variables as JSON. A null stands for one that the suite deleted.
_EARLY = "ULPWATCH_EARLY_VARIABLES"
#: The GPU is chosen by whoever runs the harness. Torch and pytest set the others for themselves.
_NOT_THE_SUITES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "TORCHINDUCTOR_CACHE_DIR",
    "PYTEST_",
)
#: A fresh start collects the tests twice. Libraries that no zygote imports can do without it.
_READ_LATER = ("HF_", "TRANSFORMERS_", "TOKENIZERS_", "WANDB_", "JAX_", "XLA_", "TF_", "MPL")


class Variables:
    """The variables of a zygote and its engines. Making it sets the early ones.

    Attributes:
        at_start: Those that the process was started with.
    """

    def __init__(self) -> None:
        self.at_start = dict(os.environ)
        self._early: dict[str, str | None] = json.loads(os.environ.pop(_EARLY, "{}"))
        self._before_suites: dict[str, str] = {}
        _set(self._early)

    def with_early(self, encoded: str) -> dict[str, str]:
        return self.at_start | {_EARLY: encoded}

    def leave_to_suites(self) -> None:
        """Takes the early ones back, since a suite may append to one or ask whether it is set."""
        _set({name: self.at_start.get(name) for name in self._early})
        self._before_suites = dict(os.environ)

    def set_too_late(self) -> dict[str, str | None]:
        """What the suites have changed, unless the zygote has been started afresh already."""
        if self._early:
            return {}
        names = {name for name, _ in self._before_suites.items() ^ dict(os.environ).items()}
        late = (name for name in names if not name.startswith(_NOT_THE_SUITES + _READ_LATER))
        return {name: os.environ.get(name) for name in late}


def _set(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
