"""Runs a step of the GitHub Action with the user's Python, from this checkout as it is.

The steps need only torch and the Jinja that comes with it, so nothing is installed. The folders go
on this process's path alone, and not into PYTHONPATH, where the user's tests would see them.
"""

import sys
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("ulpwatch needs Python 3.11 or newer; name one with the input `python`")
sys.path[:1] = [str(Path(__file__).parents[1] / x) for x in ("cli", "harness", "service", "web")]

from ulpwatch_cli.action.steps import main  # noqa: E402

sys.exit(main(sys.argv[1]))
