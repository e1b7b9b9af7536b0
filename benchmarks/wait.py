"""Times post-to-verdict for a change to one C++ file of `kernels/`, with warm caches and from cold.

    python benchmarks/wait.py

A real server runs a clone of this repository's HEAD, which warms the caches, and then the change.
Then the caches are deleted and it runs the change again. It exits 1 under `LEAST_RATIO`.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

LEAST_RATIO = 3.0
REPOSITORY = Path(__file__).parents[1]
CHANGED, OLD, NEW = "kernels/csrc/cpu/embedding.cpp", "PerTask = 4096", "PerTask = 4000"
STAGES = ("Checking out and preparing", "Building", "Checking", "Measuring again")


@contextmanager
def server(data: Path) -> Iterator[httpx.Client]:
    command = [Path(sys.executable).with_name("ulpwatch"), "serve", "--data", data, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            token = (data / "admin-token").read_text().strip()
            headers = {"Authorization": f"Bearer {token}"}
            yield httpx.Client(base_url=f"{url}/api/v1", headers=headers, trust_env=False)
        finally:
            process.terminate()


def post_to_verdict(api: httpx.Client) -> Counter[str]:
    """Seconds by stage. Those of each mode are summed over its results, which overlap."""
    spent, last = Counter[str](), time.monotonic()
    run = api.post("/projects/kernels/runs", json={"commit": "HEAD"}).raise_for_status().json()
    while run["status"] != "finished":
        time.sleep(0.25)
        run = api.get(f"/runs/{run['id']}").json()
        stage = re.sub(r" \d+/\d+$", "", run["jobs"][0]["progress"])
        earlier, last = last, time.monotonic()
        spent[stage if stage in STAGES else STAGES[0]] += last - earlier
    if run["verdict"] != "pass" or run["jobs"][0]["reused_from"]:
        sys.exit(f"the run did not pass on results of its own: {run['reason']}")
    spent["Post to verdict"] = spent.total()
    for result in api.get(f"/runs/{run['id']}/results").json()["items"]:
        spent[f"Checking, in `{result['mode']}`"] += result["seconds"]
    return spent


def main() -> int:
    if not shutil.which("ccache"):
        sys.exit("ccache is missing: install it (Debian, Ubuntu: apt install ccache)")
    with tempfile.TemporaryDirectory() as folder, server(data := Path(folder, "data")) as api:
        clone = Path(folder, "clone")
        git = ["git", "-C", clone, "-c", "user.name=benchmark", "-c", "user.email=b@example.com"]
        subprocess.run(["git", "clone", "--quiet", REPOSITORY, clone], check=True)
        subprocess.run([*git, "switch", "--quiet", "--force-create", "main"], check=True)
        api.post("/projects", json={"name": "kernels", "url": str(clone)}).raise_for_status()
        post_to_verdict(api)
        before, after = (clone / CHANGED).read_text().split(OLD)
        (clone / CHANGED).write_text(before + NEW + after)
        subprocess.run([*git, "commit", "--quiet", "--all", "-m", "Resize a task"], check=True)
        warm = post_to_verdict(api)
        shutil.rmtree(data / "caches")
        cold = post_to_verdict(api)

    print("| Seconds | Cold | Warm |\n|---|--:|--:|")
    modes = sorted(name for name in cold if name.startswith("Checking, in"))
    for name in (*STAGES[:3], *modes, STAGES[3], "Post to verdict"):
        print(f"| {name} | {cold[name]:.0f} | {warm[name]:.0f} |")
    ratio = cold["Post to verdict"] / warm["Post to verdict"]
    print(f"\nWarm is {ratio:.2f}× as fast (it fails under {LEAST_RATIO:g}×).")
    return 0 if ratio >= LEAST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
