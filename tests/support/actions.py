"""A stand-in for GitHub Actions, which runs the steps of `action.yml` on a scripted repository."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import yaml

from support.harness import REPOSITORY
from support.repos import Repo

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
MAIN = "refs/heads/main"
_PAYLOAD = {"repository": {"id": 1, "default_branch": "main"}}
_COMMANDS = {"error", "warning", "notice", "stop-commands", "set-output", "add-mask", "group"}


@dataclass
class Event:
    """What starts a workflow. `sha` is what actions/checkout takes."""

    name: str
    ref: str
    sha: str
    payload: dict


def push(sha, before="0" * 40, ref=MAIN):
    return Event("push", ref, sha, _PAYLOAD | {"before": before, "after": sha})


def merge_group(sha, base):
    group = {"head_sha": sha, "base_sha": base, "base_ref": MAIN}
    return Event(
        "merge_group",
        "refs/heads/gh-readonly-queue/main/pr-1",
        sha,
        _PAYLOAD | {"merge_group": group},
    )


def pull_request(origin, number, source):
    """Opens one from the branch that `source` is on, which may be `origin` or a fork of it."""
    head, ref = source.git("rev-parse", "HEAD"), f"refs/pull/{number}/merge"
    origin.git("fetch", "--quiet", str(source.path), f"+HEAD:refs/pull/{number}/head")
    tree = origin.git("merge-tree", "--write-tree", "main", head)
    merge = origin.git("commit-tree", tree, "-p", "main", "-p", head, "-m", f"Merge {head}")
    origin.git("update-ref", ref, merge)
    pull = {
        "number": number,
        "head": {"sha": head, "ref": "$(touch pwned)", "repo": {"id": 1 + (source is not origin)}},
        "base": {"sha": origin.git("merge-base", "main", head), "ref": "main"},
    }
    return Event("pull_request", ref, merge, _PAYLOAD | {"pull_request": pull})


def check_out(origin, sha, path):
    """As actions/checkout does by default: one commit, and no branch."""
    shutil.rmtree(path, ignore_errors=True)
    clone = Repo(path)
    clone.git("remote", "add", "origin", origin.path.as_uri())
    clone.git("fetch", "--quiet", "--no-tags", "--depth=1", "origin", sha)
    clone.git("checkout", "--quiet", "--detach", sha)
    return clone


def commands_in(output):
    """Those that the runner would obey, as a name, properties and a message."""
    found, token = [], None
    for line in re.split(r"\r\n|\r|\n", output):
        new = re.fullmatch(r"\s*::(\S+?)(?: (.*?))?::(.*)", line)
        old = re.search(r"##\[([^\s\]]+)(?: (.*?))?\](.*)", line)
        match = next((one for one in (new, old) if one and one[1] in {*_COMMANDS, token}), None)
        if match and token:
            token = None if match[1] == token else token
        elif match and match[1] == "stop-commands":
            token = match[3]
        elif match:
            pairs = (pair.split("=", 1) for pair in (match[2] or "").split(",") if "=" in pair)
            found.append((match[1], {k: unquote(v) for k, v in pairs}, unquote(match[3])))
    assert token is None, "commands were never resumed"
    return found


@dataclass
class Job:
    """What one run of the Action left."""

    passed: bool = True
    log: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)
    saved: list = field(default_factory=list)

    @property
    def annotations(self):
        return commands_in(self.log)


class Actions:
    """Every job gets a clean workspace at the same path, and sees only the caches of its scope."""

    def __init__(self, folder, origin, python):
        self.folder, self.origin, self.python = folder, origin, python
        self.caches = []

    def run(self, event, **inputs):
        self.event, self.job = event, Job()
        self.workspace = check_out(self.origin, event.sha, self.folder / "work")
        shutil.rmtree(self.folder / "temp", ignore_errors=True)
        (self.folder / "temp").mkdir()
        defaults = {name: one["default"] for name, one in ACTION["inputs"].items()}
        values = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
        for step in ACTION["runs"]["steps"]:
            condition = step.get("if", "true").removeprefix("${{").removesuffix("}}")
            if (self.job.passed or "cancelled()" in condition) and _evaluate(condition, values):
                given = {k: _fill(v, values) for k, v in step.get("with", step.get("env")).items()}
                if "run" in step:
                    outputs = self._shell(step["run"], given)
                else:
                    name = re.fullmatch(r"actions/(.+)@v\d+", step["uses"])[1]
                    outputs = getattr(self, "_" + re.sub(r"\W", "_", name))(given) or {}
                values |= {f"steps.{step.get('id')}.outputs.{k}": v for k, v in outputs.items()}
        self.job.outputs = {k: _fill(one["value"], values) for k, one in ACTION["outputs"].items()}
        return self.job

    def _shell(self, script, given):
        assert "${{" not in script, "an expression would reach the shell as code"
        names = ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_ENV", "GITHUB_EVENT_PATH")
        files = {name: self.folder / "temp" / name for name in names}
        for name, file in files.items():
            file.write_text(json.dumps(self.event.payload) if name == "GITHUB_EVENT_PATH" else "")
        env = {
            "PATH": f"{self.python.parent}:{os.defpath}",
            "HOME": self.folder,
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": REPOSITORY,
            "GITHUB_EVENT_NAME": self.event.name,
            "GITHUB_REF": self.event.ref,
            "GITHUB_SHA": self.event.sha,
            "GITHUB_WORKSPACE": self.workspace.path,
            "RUNNER_TEMP": self.folder / "temp",
            # These differ in each job of a hosted runner.
            "INVOCATION_ID": os.urandom(8).hex(),
            "SYSTEMD_EXEC_PID": os.urandom(2).hex(),
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
            cwd=self.workspace.path,
            env={name: str(value) for name, value in (env | files | given).items()},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        self.job.passed &= done.returncode == 0
        self.job.log += done.stderr + done.stdout
        self.job.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        assert files["GITHUB_ENV"].read_text() == ""
        written = files["GITHUB_OUTPUT"].read_text()
        return {m[1]: m[3] for m in re.finditer(r"(?ms)^(\w+)<<(\w+)\n(.*?)\n\2$", written)}

    def _cache_restore(self, given):
        for scope in (self.event.ref, MAIN):
            for prefix in (given["key"], given["restore-keys"]):
                for ref, key, path, copy in reversed(self.caches):
                    if (ref, path) == (scope, given["path"]) and key.startswith(prefix):
                        shutil.copytree(copy, path, symlinks=True)
                        return

    def _cache_save(self, given):
        copy = self.folder / "caches" / given["key"]
        shutil.copytree(given["path"], copy, symlinks=True)
        self.caches.append((self.event.ref, given["key"], given["path"], copy))
        self.job.saved += [build.name for build in copy.glob("builds/*/")]

    def _upload_artifact(self, given):
        file = Path(given["path"])
        self.job.artifacts[file.name] = file.read_text()
        return {"artifact-url": f"https://github.example/artifacts/{file.name}"}


def _fill(text, values):
    return re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(_evaluate(match[1], values)), str(text))


def _evaluate(expression, values):
    """As much of GitHub's expressions as the Action uses."""
    if " && " in expression:
        return all(_evaluate(part, values) for part in expression.split(" && "))
    if " || " in expression:
        return next(filter(None, (_evaluate(x, values) for x in expression.split(" || "))), "")
    if " != " in expression:
        left, right = (_evaluate(part, values) for part in expression.split(" != "))
        return left != right
    if (word := expression.strip()) in ("true", "!cancelled()"):
        return True
    assert re.fullmatch(r"'[^']*'|inputs\.[\w-]+|steps\.\w+\.outputs\.[\w-]+", word), word
    return word.strip("'") if word.startswith("'") else values.get(word, "")
