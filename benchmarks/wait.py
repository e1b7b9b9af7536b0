"""Times the wait for a verdict, beside the last release.

    python benchmarks/wait.py [python] [cpp] [demo] [--rehearse] [--only released|head]

Each of the two commits is cloned, and runs its own server, harness and worker, with its defaults.

- `python`: from a post to its verdict, after a change to one of the ops in `benchmarks/twenty_ops`.
- `cpp`: the same after a change that keeps the bits, to one C++ file of that commit's `kernels/`.
- `demo`: the whole of `ulpwatch demo`, from empty caches.

In the first two, a run before the change warms the caches and is the baseline. It exits 1 under any
of `LEAST_RATIOS`.
"""

import argparse
import compileall
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

COMMITS = {"released": "c9edabc", "head": "HEAD"}
LEAST_RATIOS = {"python": 5.0, "cpp": 2.5, "demo": 3.0}
REPOSITORY = Path(__file__).parents[1]
STAGES = ("Checking out and preparing", "Building", "Checking", "Measuring again")
WHOLE = "In all"
_REHEARSED_CPP = 'suites = ["kernels/numerics/check_cumsum.py"]\nmodes = ["eager"]\n'

# The environment has some commit's packages installed, and none of them may stand in for these.
_LAUNCH = """
import pkgutil, sys
tree, main = sys.argv.pop(1), pkgutil.resolve_name(sys.argv.pop(1))
for name in ("ulpwatch", "ulpwatch_service", "ulpwatch_worker", "ulpwatch_web", main.__module__):
    assert pkgutil.resolve_name(name).__file__.startswith(tree), f"{name} is not from {tree}"
sys.exit(main())
"""


@dataclass(frozen=True)
class Version:
    """A clone of one commit of ulpwatch, in a folder that also holds what it writes."""

    commit: str
    folder: Path

    @property
    def clone(self) -> Path:
        return self.folder / "clone"

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @contextmanager
    def serving(self, *words: str) -> Iterator[tuple[httpx.Client, "subprocess.Popen[str]"]]:
        """Runs a command of its own that starts a server."""
        git(self.folder, "clone", "--quiet", "--no-checkout", REPOSITORY, self.clone)
        git(self.clone, "checkout", "--quiet", "-B", "main", self.commit)
        packages = self.clone.glob("*/ulpwatch*/__init__.py")
        roots = {str(package.parents[1]) for package in packages} - {str(self.clone / "kernels")}
        for root in roots:  # As pip would have.
            compileall.compile_dir(root, quiet=1)
        main = tomllib.loads((self.clone / "pyproject.toml").read_text())["project"]["scripts"]
        command = [sys.executable, "-P", "-c", _LAUNCH, str(self.clone), main["ulpwatch"], *words]
        command += ["--data", str(self.data), "--port", "0"]
        env = {k: v for k, v in os.environ.items() if not k.startswith("ULPWATCH_")}
        env["PYTHONPATH"] = os.pathsep.join(sorted(roots))
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
            try:
                addresses = (re.search(r"http://[\d.:]+", line) for line in process.stdout)
                if not (address := next(filter(None, addresses), None)):
                    sys.exit(f"the server of {self.commit} did not start")
                token = (self.data / "admin-token").read_text().strip()
                headers, url = {"Authorization": f"Bearer {token}"}, f"{address[0]}/api/v1"
                with httpx.Client(
                    base_url=url, headers=headers, trust_env=False, timeout=60
                ) as api:
                    yield api, process
            finally:
                process.terminate()
        copies, own = list(self.data.glob("caches/builds/*/harness")), self.clone / "harness"
        if not copies or any(_sources(copy) != _sources(own) for copy in copies):
            sys.exit("the jobs did not run their server's harness")


def _sources(folder: Path) -> dict[Path, bytes]:
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.py")}


def git(folder: Path, *arguments: str | Path) -> None:
    who = ("-c", "user.name=benchmark", "-c", "user.email=b@example.com")
    subprocess.run(["git", "-C", folder, *who, *arguments], check=True)


def edit(file: Path, pattern: str, replacement: str | Callable[[re.Match[str]], str]) -> None:
    text, count = re.subn(pattern, replacement, file.read_text())
    if not count:
        sys.exit(f"{file} has nothing like {pattern} to change")
    file.write_text(text)


class Stages:
    """Lays the time that passes to the stage that a job is seen to be in."""

    def __init__(self) -> None:
        self.spent, self._last = Counter[str](), time.monotonic()

    def note(self, progress: str) -> None:
        stage, earlier, self._last = (
            re.sub(r" \d+/\d+$", "", progress),
            self._last,
            time.monotonic(),
        )
        self.spent[stage if stage in STAGES else STAGES[0]] += self._last - earlier
        self.spent[WHOLE] += self._last - earlier


def post_to_verdict(api: httpx.Client, root: Path, message: str, is_timed: bool) -> Counter[str]:
    git(root, "add", "--all")
    git(root, "commit", "--quiet", "--allow-empty", "-m", message)
    stages = Stages()
    run = api.post("/projects/timed/runs", json={"commit": "HEAD"}).raise_for_status().json()
    while run["status"] != "finished":
        time.sleep(0.2)
        run = api.get(f"/runs/{run['id']}").json()
        stages.note(run["jobs"][0]["progress"])
    spent = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in stages.spent.items())
    results = api.get(f"/runs/{run['id']}/results", params={"limit": 1000}).json()["items"]
    spared = {mark: sum(bool(x.get(mark)) for x in results) for mark in ("carried", "same_bits")}
    print(f"{message}: {run['reason']}, {spared}\n  {spent}", file=sys.stderr)
    if is_timed and (run["verdict"] != "pass" or run["jobs"][0]["reused_from"]):
        sys.exit("the run did not pass on results of its own")
    return stages.spent


def time_a_change(api: httpx.Client, root: Path, change: Callable[[], None]) -> Counter[str]:
    api.post("/projects", json={"name": "timed", "url": str(root)}).raise_for_status()
    post_to_verdict(api, root, "Warm the caches", is_timed=False)
    change()
    return post_to_verdict(api, root, "The change", is_timed=True)


def python(version: Version, rehearse: bool) -> Counter[str]:
    """The change reorders the arithmetic, so Inductor has new code to compile."""
    root = version.folder / "twenty_ops"
    shutil.copytree(REPOSITORY / "benchmarks/twenty_ops", root)
    git(root, "init", "--quiet", "--initial-branch=main")
    if rehearse:
        edit(root / "suite.py", r"(?s)\n@check\(dtype=DTYPES\)\ndef mish.*", "")
    with version.serving("serve") as (api, _):
        before, after = r"wide \* torch.sigmoid\(wide\)", "wide / (1 + torch.exp(-wide))"
        return time_a_change(api, root, lambda: edit(root / "ops/__init__.py", before, after))


def cpp(version: Version, rehearse: bool) -> Counter[str]:
    """The change gives a thread slightly fewer indices at a time."""
    root = version.clone

    def change() -> None:
        source = root / "kernels/csrc/cpu/embedding.cpp"
        edit(source, r"(?<=kIndicesPerTask = )\d+", lambda n: str(int(n[0]) - 32))

    with version.serving("serve") as (api, _):
        if rehearse:
            edit(root / "ulpwatch.toml", r"(?m)^modes = .*\n", "")
            edit(root / "ulpwatch.toml", r"(?m)^suites = .*\n", _REHEARSED_CPP)
        return time_a_change(api, root, change)


def demo(version: Version, rehearse: bool) -> Counter[str]:
    """A rehearsal ends with the first run."""
    with version.serving("demo") as (api, process):
        stages = Stages()
        while not (runs := _demo_runs(api)) or not (any if rehearse else all)(
            run["status"] == "finished" for run in runs
        ):
            time.sleep(0.5)
            jobs = (job for run in runs for job in run["jobs"] if job["status"] == "running")
            stages.note(next((job["progress"] for job in jobs), ""))
        for line in process.stdout:
            print(line, end="", file=sys.stderr)
            if "not what was planted" in line:
                sys.exit("the demo did not find its faults")
            if "exactly what was planted" in line or rehearse:
                break
        stages.note("")
        return stages.spent


def _demo_runs(api: httpx.Client) -> list[dict]:
    return api.get("/projects/demo-kernels/runs").raise_for_status().json()["items"]


SCENARIOS = {"python": python, "cpp": cpp, "demo": demo}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", metavar="|".join(SCENARIOS), help="default: all")
    parser.add_argument("--rehearse", action="store_true", help="on a small part of each")
    parser.add_argument("--only", choices=COMMITS, help="and so with no ratios")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"there is no scenario {min(unknown)!r}")
    if not shutil.which("ccache"):
        sys.exit("ccache is missing: install it (Debian, Ubuntu: apt install ccache)")
    commits = [COMMITS[options.only]] if options.only else list(COMMITS.values())
    all_met = True
    for name in options.scenarios or SCENARIOS:
        found = []
        for commit in commits:
            print(f"{name}, at {commit}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as folder:
                found.append(SCENARIOS[name](Version(commit, Path(folder)), options.rehearse))
        print(f"\n| `{name}`, in seconds | {' | '.join(commits)} |\n|---|{'--:|' * len(commits)}")
        for stage in (*STAGES, WHOLE):
            print(f"| {stage} | {' | '.join(f'{spent[stage]:.1f}' for spent in found)} |")
        if not options.only:
            ratio, least = found[0][WHOLE] / found[1][WHOLE], LEAST_RATIOS[name]
            print(
                f"\n{ratio:.2f}× as soon as {commits[0]} (it fails under {least:g}×).", flush=True
            )
            all_met &= ratio >= least
    return 0 if all_met or options.rehearse else 1


if __name__ == "__main__":
    sys.exit(main())
