"""Runs the operators' tests again in a child process, against another build or setting."""

import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def run(command, **env):
    """The output of a command that must succeed."""
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, "OMP_NUM_THREADS": "2", **env},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout[-8000:]
    return done.stdout


def passing_tests(*targets, **env):
    """How many tests passed. A sanitizer's report is not captured, so it survives an abort."""
    options = ["-q", "-x", "--capture=sys", "--assert=plain", "-p", "no:cacheprovider"]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", **env}
    output = run([sys.executable, "-m", "pytest", *options, *targets], **env)
    return int(re.search(r"(\d+) passed", output)[1])
