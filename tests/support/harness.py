"""Runs the harness's command line as a user does."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from ulpwatch import codec

REPOSITORY = Path(__file__).parents[2]
SUITES = REPOSITORY / "tests/harness/suites"
EXAMPLES = REPOSITORY / "examples"
HEADER = "import torch\nfrom ulpwatch import Case, Dynamic, benchmark, check\n"


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    path: Path

    @property
    def report(self):
        return codec.loads(self.path.read_text())

    @property
    def data(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not strict JSON")

        return json.loads(self.path.read_text(), parse_constant=refuse)

    def __getitem__(self, key):
        """A result, by its case's name, and by its mode too unless that is eager."""
        key = (key, "eager") if isinstance(key, str) else key
        return {result.key: result for result in self.report.results}[key]


def ulpwatch(cwd, *arguments, to, env=None, python=sys.executable, jobs=1):
    """Runs a command in `cwd`, and writes its report to `to`. Other tests have the other cores."""
    if jobs and arguments[0] == "check":
        arguments = ("check", f"--jobs={jobs}", *arguments[1:])
    done = subprocess.run(
        [python, "-m", "ulpwatch", *map(str, arguments), "--json", str(to)],
        cwd=cwd,
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""} | (env or {}),
        capture_output=True,
        text=True,
        timeout=1200,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Outcome(done.returncode, done.stdout, done.stderr, to)


def write_suite(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(HEADER + textwrap.dedent(body))
    return path
