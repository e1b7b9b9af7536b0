"""Which environment variables a build or a result may depend on.

Native code reads variables unseen, so each one counts unless it is known not to.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

#: How the name of a variable or an option ends if it holds a secret, in either case.
SECRET_NAME = (
    r"(?:token|secret|password|passwd|passphrase|credentials?|api_?key|netrc|client_cert"
    r"|(?<![a-z])(?:key|pass|pat|auth|sig|signature))"
)
#: Variables that say where things are, or which shell or job this is.
_INCIDENTAL = re.compile(
    r"_|PATH|PYTHONPATH|(OLD)?PWD|HOME|TMPDIR|SHLVL|HOSTNAME|DISPLAY|LINES|COLUMNS|NO_COLOR|PS1"
    r"|LS_COLORS|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|TORCH_EXTENSIONS_DIR"
    r"|\w+_VISIBLE_DEVICES|ENABLE_RUNNER_TRACING|ULPWATCH_CACHE_SIZE"
    r"|(TERM|TMUX|SSH|XDG|DBUS|VSCODE|VIRTUAL_ENV|PIP|UV|CCACHE|PYTEST_CURRENT|PYTEST_XDIST)(_\w*)?"
    r"|(GITHUB|RUNNER|ACTIONS|SLURM|CI|BUILDKITE)_\w*|\w*(_CACHE_DIR|_PROXY|_proxy)"
    r"|INPUT_(ADVISORY|ARGS|BASE|PYTHON|WORKING_DIRECTORY)"
)
#: A shorter value is taken for a setting, as in `TWO_PASS=1`.
_SHORTEST_SECRET = 8


def names_a_secret(name: str) -> bool:
    return bool(re.search(rf"{SECRET_NAME}(_file|_path)?$", name, re.IGNORECASE))


def that_count(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _is_incidental(name, value)}


def _is_incidental(name: str, value: str) -> bool:
    is_a_secret = names_a_secret(name) and len(value) >= _SHORTEST_SECRET
    is_a_place = name.endswith("_CACHE") and "/" in value
    return is_a_secret or is_a_place or bool(_INCIDENTAL.fullmatch(name))
