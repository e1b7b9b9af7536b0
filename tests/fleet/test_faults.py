import subprocess
import sys

from support.harness import REPOSITORY
from support.requirements import missing
from support.server import environment
from support.services import Postgres, Redis


def test_no_run_is_lost_or_stored_twice_whatever_is_killed():
    if not (Postgres.program() and Redis.program()):
        missing("PostgreSQL or Redis")
    command = [sys.executable, REPOSITORY / "benchmarks/faults.py", "--jobs", "6", "--pause", "5"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "6 runs accepted; 6 passed" in done.stdout
