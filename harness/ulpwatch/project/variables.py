"""Which environment variables a build or a result may depend on."""

from __future__ import annotations

import re
from collections.abc import Mapping

#: Variables that say where things are, or which shell, job or secret this is. Native code reads
#: variables unseen, so every other one counts.
_INCIDENTAL = re.compile(
    r"_|PATH|PYTHONPATH|(OLD)?PWD|HOME|TMPDIR|SHLVL|HOSTNAME|DISPLAY|LINES|COLUMNS|NO_COLOR|PS1"
    r"|LS_COLORS|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|TORCH_EXTENSIONS_DIR"
    r"|\w+_VISIBLE_DEVICES|ENABLE_RUNNER_TRACING|ULPWATCH_CACHE_SIZE"
    r"|(TERM|TMUX|SSH|XDG|DBUS|VSCODE|VIRTUAL_ENV|PIP|UV|CCACHE|PYTEST_CURRENT|PYTEST_XDIST)(_\w*)?"
    r"|(GITHUB|RUNNER|ACTIONS|INPUT|SLURM|CI|BUILDKITE)_\w*"
    r"|\w*(_CACHE(_DIR)?|_PROXY|_proxy|TOKEN|SECRET|PASSWORD|_KEY)"
)


def that_count(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _INCIDENTAL.fullmatch(name)}
