"""The two steps of `action.yml` that are ulpwatch's own."""

import importlib.metadata
import json
import os
import platform
import secrets
import shlex
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ulpwatch import cli
from ulpwatch.builds.cache import digest_of
from ulpwatch.builds.git import GitError, Repository
from ulpwatch.builds.workspace import remove_tree
from ulpwatch.commands.arguments import UsageError, make_parser
from ulpwatch.output import summary
from ulpwatch.project.config import ConfigError, has_config
from ulpwatch.report import Report
from ulpwatch.runner.pytest_run import INTERRUPTED
from ulpwatch.verdict.compare import Comparison
from ulpwatch.verdict.judgement import judge
from ulpwatch_cli.action import runner
from ulpwatch_cli.action.annotations import Annotations
from ulpwatch_cli.action.base import ActionError, default_ref, find_base
from ulpwatch_cli.harness_commands import page

#: GitHub keeps 10 GB of caches for a repository.
_CACHE_GIB = "4"


@dataclass(frozen=True)
class _Job:
    """What both steps are given.

    Attributes:
        prefix: Of the cache's keys. It keeps apart the jobs of a matrix, and several packages.
    """

    repository: Repository
    event_name: str
    event: dict[str, Any]
    ref: str
    args: list[str]
    prefix: str

    @property
    def folder(self) -> Path:
        """It is the same in every run, since a built environment cannot be moved."""
        return Path(os.environ["RUNNER_TEMP"], self.prefix.removesuffix("-"))

    @property
    def cache(self) -> Path:
        return self.folder / "cache"

    def key(self, sha: str) -> str:
        return f"{self.prefix}{sha}-"

    def arguments(self, against: str) -> list[str]:
        ours = ["--with-benchmarks", "--against", against, "--cache-dir", str(self.cache)]
        return ["check", *self.args, *ours]


def main(step: str) -> int:
    advisory = os.environ["INPUT_ADVISORY"].strip().lower()
    level = "warning" if advisory == "true" else "error"
    try:
        if advisory not in ("true", "false"):
            raise ActionError(f"the input `advisory` must be true or false, not {advisory!r}")
        job = _read_job()
        passed = _prepare(job) if step == "prepare" else _check(job, level)
    except Exception as error:  # As advice, even a fault of ulpwatch's own must not fail the job.
        is_told = isinstance(error, ActionError | ConfigError | GitError | UsageError | OSError)
        text = str(error) if is_told else traceback.format_exc()
        print(runner.command(level, text, title="ulpwatch could not run"))
        runner.add_to_summary(summary.render(Comparison(Report(errors=(text,)))))
        passed = False
    return 0 if passed or advisory == "true" else 1


def _read_job() -> _Job:
    env = os.environ
    os.chdir(env["INPUT_WORKING_DIRECTORY"] or ".")
    env.setdefault("ULPWATCH_CACHE_SIZE", _CACHE_GIB)
    _trust_the_workspace()
    try:
        args = shlex.split(env["INPUT_ARGS"])
        torch = importlib.metadata.version("torch")
    except ValueError as error:
        raise ActionError(f"the input `args` cannot be split into arguments: {error}") from None
    except importlib.metadata.PackageNotFoundError:
        raise ActionError(f"{sys.executable} has no torch; install it in an earlier step") from None
    try:
        repository = Repository.around(Path.cwd())
    except (GitError, FileNotFoundError) as error:
        raise ActionError(f"it needs git, and then actions/checkout: {error}") from None
    event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
    slot = digest_of(Path.cwd(), args, sys.executable, torch, platform.machine())
    return _Job(
        repository, env["GITHUB_EVENT_NAME"], event, env["GITHUB_REF"], args, f"ulpwatch-{slot}-"
    )


def _trust_the_workspace() -> None:
    """In a container, the workspace belongs to another user, and git would refuse to read it."""
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    os.environ["GIT_CONFIG_COUNT"] = str(count + 1)
    os.environ[f"GIT_CONFIG_KEY_{count}"] = "safe.directory"
    os.environ[f"GIT_CONFIG_VALUE_{count}"] = os.environ["GITHUB_WORKSPACE"]


def _prepare(job: _Job) -> bool:
    base = find_base(job.repository, job.event_name, job.event, job.ref)
    print(f"The baseline is {base}.")
    runner.set_outputs(base=base, cache=job.cache, key=job.key(base), prefix=job.prefix)
    return True


def _check(job: _Job, level: str) -> bool:
    base, report = os.environ["INPUT_BASE"], job.folder / "report.json"
    # An artifact is named after its file, and no two of a run may have one name.
    html = job.folder / f"ulpwatch-{secrets.token_hex(3)}.html"
    restored = _kept_reports(job, base)
    with runner.ignoring_commands():
        comparison = _run([*job.arguments(base), "--json", str(report), "--html", str(html)])
    judgement = judge(comparison.report)
    verdict = "pass" if judgement.passed else "accepted" if judgement.accepted else "fail"
    runner.set_outputs(verdict="error" if comparison.report.errors else verdict)
    runner.set_outputs(report=report, page=html)
    runner.add_to_summary(summary.render(comparison))
    if verdict == "fail" and level == "warning":
        runner.add_to_summary("\nThis is only advice, so the job does not fail.\n")
    root = next((x for x in (Path.cwd(), *Path.cwd().parents) if has_config(x)), Path.cwd())
    subfolder = PurePosixPath(os.path.relpath(root, job.repository.top))
    for line in Annotations(comparison, job.repository, base, subfolder).commands(level):
        print(line)

    if INTERRUPTED not in comparison.report.errors:
        _fill_cache(job, base, restored)
    return verdict != "fail"


def _fill_cache(job: _Job, base: str, restored: set[Path]) -> None:
    """Only the default branch's caches serve every pull request. A pull request's own serve just
    its later pushes, and a merge queue's serve nothing.
    """
    head = job.repository.git("rev-parse", "HEAD").strip()
    if job.event_name == "push" and job.ref == default_ref(job.event) and head != base:
        print("Measuring this commit, as the baseline of the pull requests to come.")
        with runner.ignoring_commands():
            _run(job.arguments(base := head))
    if job.event_name == "merge_group" or not _kept_reports(job, base) - restored:
        return
    for build in job.cache.glob("builds/*/"):  # The others would only be slow to restore.
        if not build.name.startswith(f"commit-{base[:8]}-"):
            remove_tree(build)
    runner.set_outputs(key=job.key(base) + secrets.token_hex(3))  # A key cannot be saved twice.


def _run(arguments: list[str]) -> Comparison:
    try:
        return cli.run(make_parser().parse_args(arguments), page)[1]
    except SystemExit:  # Argparse has printed why.
        raise ActionError("`ulpwatch check` does not take these `args`; see the log") from None


def _kept_reports(job: _Job, sha: str) -> set[Path]:
    return set(job.cache.glob(f"builds/commit-{sha[:8]}-*/reports/*.json"))
