"""A worker inside what a container runtime sets up."""

import subprocess
import sys

import pytest

from support.mounts import with_mounts
from support.requirements import require_sandbox
from ulpwatch.runner.memory import default_memory_limit

SET_UP = """
from ulpwatch_service.settings import Settings
from ulpwatch_worker.machine.devices import set_up_worker
print(set_up_worker(Settings(device="cpu")))
"""


def test_a_whole_proc_elsewhere_lets_the_sandbox_start_when_proc_is_mounted_over(tmp_path):
    def set_up(*mounts):
        before = with_mounts(mounts, "--pid", "--fork", "--mount-proc")
        return subprocess.check_output([*before, sys.executable, "-c", SET_UP], text=True)

    require_sandbox()
    over, whole = ("-t", "tmpfs", "tmpfs", "/proc/driver"), ("-t", "proc", "proc", tmp_path)
    assert "mount a whole one too" in set_up(over)
    assert set_up(whole, over).endswith(", in a sandbox\n")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 1000}),
        (
            "0::/a.slice/b.service",
            {"a.slice/memory.max": 1000, "a.slice/b.service/memory.max": "max"},
        ),
        ("4:memory:/docker/1\n0::/", {"memory/memory.limit_in_bytes": 1000}),
    ],
    ids=["container", "systemd", "version-1"],
)
def test_the_default_memory_limit_is_within_the_cgroups(tmp_path, membership, files):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert default_memory_limit(tmp_path) == 800
