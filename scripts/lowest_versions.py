"""Prints a pin for each lower bound in pyproject.toml, but for torch, which is too large."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    if not (bound := re.match(r"([\w.\[\],-]+)>=([\w.]+)", requirement)):
        sys.exit(f"pyproject.toml: {requirement} has no lower bound")
    if bound[1] != "torch":
        print(f"{bound[1]}=={bound[2]}")
