"""Times `ulpwatch check --against main` with an empty cache, and then again.

    python benchmarks/against.py [FLAGS FOR CHECK]

The package is the demo's, with a fault in its C++ that is not committed. The second call follows no
edit, and the third follows another edit to that file. It exits 1 if a verdict is wrong, if a later
call builds main, or if the second call is not `LEAST_GAIN` times as quick as the first.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "cli/ulpwatch_cli/demo/package"
SOUND, FAULTY = "std::vector<float> sums(", "std::vector<T> sums("
LEAST_GAIN = 3


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def check(root: Path, title: str, code: int, builds_main: bool) -> float:
    """Gives the CPU seconds that it took."""
    # The compilers' own caches start empty too.
    caches = {"XDG_CACHE_HOME": "cache", "TORCHINDUCTOR_CACHE_DIR": "inductor"}
    env = os.environ | {name: str(root.parent / folder) for name, folder in caches.items()}
    env.pop("ULPWATCH_CACHE_DIR", None)
    command = [sys.executable, "-m", "ulpwatch", "check", "--against", "main", *sys.argv[1:]]
    cpu, wall = cpu_seconds(), time.monotonic()
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, check=False)
    cpu, wall = cpu_seconds() - cpu, time.monotonic() - wall
    print(f"{title}: {cpu:.1f} CPU s, {wall:.1f} s, exit {done.returncode}", flush=True)
    if done.returncode != code or ("main: building" in done.stderr) != builds_main:
        sys.exit(done.stderr + done.stdout)
    return cpu


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        root = shutil.copytree(PACKAGE, Path(folder, "package"))
        git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
        for words in ("init -q -b main", "add .", "commit -q -m Start"):
            subprocess.run([*git, *words.split()], cwd=root, check=True)
        kernel = root / "csrc/embedding.cpp"
        source = kernel.read_text()
        kernel.write_text(source.replace(SOUND, FAULTY))
        first = check(root, "first call", 1, builds_main=True)
        second = check(root, "second call", 1, builds_main=False)
        kernel.write_text(source.replace(SOUND, "std::vector<double> sums("))
        check(root, "after mending the kernel", 0, builds_main=False)
    print(f"the second call is {first / second:.1f} times as quick")
    return int(first / second < LEAST_GAIN)


if __name__ == "__main__":
    sys.exit(main())
