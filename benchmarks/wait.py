"""Times post-to-verdict for a change to one C++ file of `kernels/`, beside the first release.

    python benchmarks/wait.py [--rehearse] [--only released|head]

Each of the two commits is cloned, and serves its own clone with its own server, harness, kernels
and suite. A first run warms the caches and is the baseline, and then the change is timed. HEAD is
timed with `explore = "off"` and then by default. It exits 1 under either of `LEAST_RATIOS`.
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
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

RELEASE, OFF, DEFAULT = "cc477ec", '`explore = "off"`', "By default"
LEAST_RATIOS = {OFF: 3.0, DEFAULT: 2.0}
REPOSITORY = Path(__file__).parents[1]
CHANGED, CONSTANT = "kernels/csrc/cpu/embedding.cpp", re.compile(r"(?<=PerTask = )\d+")
STAGES = ("Checking out and preparing", "Building", "Checking", "Measuring again")
WHOLE = "Post to verdict"
_REHEARSED = 'suites = ["kernels/numerics/check_cumsum.py"]\nmodes = ["eager"]\n'

# The environment has some commit's packages installed, and none of them may stand in for these.
_LAUNCH = """
import pkgutil, sys
tree, main = sys.argv.pop(1), pkgutil.resolve_name(sys.argv.pop(1))
for name in ("ulpwatch", "ulpwatch_service", "ulpwatch_worker", "ulpwatch_web", main.__module__):
    assert pkgutil.resolve_name(name).__file__.startswith(tree), f"{name} is not from {tree}"
sys.exit(main())
"""


@dataclass(frozen=True)
class Site:
    """A server, and the clone that it both runs from and watches."""

    api: httpx.Client
    clone: Path
    data: Path

    def time_a_change(self, config: str) -> Counter[str]:
        """`config` is the text of the clone's `ulpwatch.toml`."""
        (self.clone / "ulpwatch.toml").write_text(config)
        self._post_to_verdict("Warm the caches")
        source = self.clone / CHANGED
        text, count = CONSTANT.subn(lambda n: str(int(n[0]) - 32), source.read_text(), count=1)
        if not count:
            sys.exit(f"{CHANGED} has nothing like {CONSTANT.pattern} to change")
        source.write_text(text)
        spent = self._post_to_verdict("Resize a task")
        self._require_its_own_harness()
        return spent

    def _post_to_verdict(self, message: str) -> Counter[str]:
        """Seconds by stage."""
        git(self.clone, "commit", "--quiet", "--all", "--allow-empty", "-m", message)
        api, spent, last = self.api, Counter[str](), time.monotonic()
        run = api.post("/projects/kernels/runs", json={"commit": "HEAD"}).raise_for_status().json()
        while run["status"] != "finished":
            time.sleep(0.25)
            run = api.get(f"/runs/{run['id']}").json()
            stage = re.sub(r" \d+/\d+$", "", run["jobs"][0]["progress"])
            earlier, last = last, time.monotonic()
            spent[stage if stage in STAGES else STAGES[0]] += last - earlier
        spent[WHOLE] = spent.total()
        stages = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in spent.items())
        print(f"{self.clone.parent.name}, {message}: {run['reason']}\n  {stages}", file=sys.stderr)
        if run["verdict"] != "pass" or run["jobs"][0]["reused_from"]:
            sys.exit("the run did not pass on results of its own")
        if "code is identical" in run["reason"]:
            sys.exit("the change left the built code as it was")
        return spent

    def _require_its_own_harness(self) -> None:
        copies = list(self.data.glob("caches/builds/*/harness"))
        if not copies or any(_sources(copy) != _sources(self.clone / "harness") for copy in copies):
            sys.exit("the jobs did not run their server's harness")


def _sources(folder: Path) -> dict[Path, bytes]:
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.py")}


def git(folder: Path, *arguments: str | Path) -> None:
    who = ("-c", "user.name=benchmark", "-c", "user.email=b@example.com")
    subprocess.run(["git", "-C", folder, *who, *arguments], check=True)


@contextmanager
def serving(commit: str) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, commit)).mkdir()
        clone, data = folder / "clone", folder / "data"
        git(folder, "clone", "--quiet", "--no-checkout", REPOSITORY, clone)
        git(clone, "checkout", "--quiet", "-B", "main", commit)
        packages = clone.glob("*/ulpwatch*/__init__.py")
        roots = {str(package.parents[1]) for package in packages} - {str(clone / "kernels")}
        for root in roots:  # As pip would have.
            compileall.compile_dir(root, quiet=1)
        project = tomllib.loads((clone / "pyproject.toml").read_text())["project"]
        command = [sys.executable, "-P", "-c", _LAUNCH, clone, project["scripts"]["ulpwatch"]]
        command += ["serve", "--data", data, "--port", "0"]
        env = {k: v for k, v in os.environ.items() if not k.startswith("ULPWATCH_")}
        env["PYTHONPATH"] = os.pathsep.join(sorted(roots))
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
            try:
                if not (greeting := process.stdout.readline().split()):
                    sys.exit(f"the server of {commit} did not start")
                headers = {"Authorization": f"Bearer {(data / 'admin-token').read_text().strip()}"}
                url = f"{greeting[-1]}/api/v1"
                with httpx.Client(
                    base_url=url, headers=headers, trust_env=False, timeout=60
                ) as api:
                    body = {"name": "kernels", "url": str(clone)}
                    api.post("/projects", json=body).raise_for_status()
                    yield Site(api, clone, data)
            finally:
                process.terminate()


def config_of(site: Site, rehearse: bool) -> str:
    text = (site.clone / "ulpwatch.toml").read_text()
    return _REHEARSED + re.sub(r"(?m)^(suites|modes) = .*\n", "", text) if rehearse else text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rehearse", action="store_true", help="with one small suite")
    parser.add_argument("--only", choices=("released", "head"), help="and so with no ratios")
    options = parser.parse_args()
    if not shutil.which("ccache"):
        sys.exit("ccache is missing: install it (Debian, Ubuntu: apt install ccache)")
    found = {}
    if options.only != "head":
        with serving(RELEASE) as site:
            found[RELEASE] = site.time_a_change(config_of(site, options.rehearse))
    if options.only != "released":
        with serving("HEAD") as site:
            config = config_of(site, options.rehearse)
            found[OFF] = site.time_a_change(f'explore = "off"\n{config}')
            found[DEFAULT] = site.time_a_change(config)

    print(f"| Seconds | {' | '.join(found)} |\n|---|{'--:|' * len(found)}")
    for stage in (*STAGES, WHOLE):
        print(f"| {stage} | {' | '.join(f'{spent[stage]:.0f}' for spent in found.values())} |")
    if options.only:
        return 0
    ratios = {name: found[RELEASE][WHOLE] / found[name][WHOLE] for name in LEAST_RATIOS}
    for name, least in LEAST_RATIOS.items():
        print(f"\n{name}: {ratios[name]:.2f}× as soon as {RELEASE} (it fails under {least:g}×).")
    met = all(ratios[name] >= least for name, least in LEAST_RATIOS.items())
    return 0 if met or options.rehearse else 1


if __name__ == "__main__":
    sys.exit(main())
