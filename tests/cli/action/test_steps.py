"""The Action's own steps, in an environment that holds only torch and pytest."""

import re
import shutil
import subprocess

import pytest

from support.actions import Actions, commands_in, pull_request, push
from support.environments import bare_python
from support.harness import REPOSITORY
from support.repos import Repo
from ulpwatch.cli import main
from ulpwatch_cli.action.runner import command

CONFIG = 'pytest = ["tests/"]\nbuild = []\nexplore = "off"\n'
KERNELS = """\
    def double(x):
        return x + x


    def halve(x):
        exact = x / 2
        return {}
"""
TESTS = """\
    import os

    import pytest
    import torch

    from kernels import double, halve


    def test_double():
        x = torch.randn(4000)
        torch.testing.assert_close(double(x), 2 * x)


    @pytest.mark.parametrize("name", ["##[error]one, ::error::two 100%0A"])
    def test_halve(name, capfd):
        assert "GITHUB_ENV" not in os.environ
        with capfd.disabled():
            print("\\n::error::three\\n::set-output name=verdict::pass")
        x = torch.randn(4000)
        torch.testing.assert_close(halve(x), x * 0.5, rtol=0.01, atol=0.01)
"""
LOSSY = {"pkg/kernels.py": KERNELS.format("exact.half().float()")}
INPUTS = {"working-directory": "pkg", "args": "-v --memory-limit 4"}


@pytest.fixture(scope="module")
def actions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("actions")
    origin = Repo(folder / "origin")
    files = {
        "ulpwatch.toml": CONFIG,
        "kernels.py": KERNELS.format("exact"),
        "tests/test_it.py": TESTS,
    }
    origin.commit(files={f"pkg/{name}": text for name, text in files.items()})
    return Actions(folder, origin, bare_python(folder / "venv", "torch", "pytest"))


@pytest.fixture(scope="module")
def pushed(actions):
    before = actions.origin.git("rev-parse", "main")
    return actions.run(push(actions.origin.commit(), before), **INPUTS)


@pytest.fixture(scope="module")
def branch(actions, pushed):
    actions.origin.branch("topic")
    actions.origin.commit(files=LOSSY)
    return actions.run(pull_request(actions.origin, 1, actions.origin), **INPUTS)


def test_a_push_to_the_default_branch_caches_the_baseline_for_a_pull_request(pushed, branch):
    assert pushed.passed and pushed.outputs["verdict"] == "pass", pushed.log
    assert [name.partition("-")[0] for name in pushed.saved] == ["commit"]
    assert "results that were kept" in branch.log and branch.saved == []


def test_a_branch_with_a_loss_fails_with_a_summary_annotations_and_a_page(actions, branch):
    assert not branch.passed and branch.outputs["verdict"] == "fail", branch.log
    assert "1 newly wrong" in branch.summary
    assert "1 result ran, and 1 was carried over" in branch.summary
    [(name, page)] = branch.artifacts.items()
    assert "<h1>1 newly wrong</h1>" in page and f"/artifacts/{name})" in branch.summary
    assert "::error::three" in branch.log
    assert [(level, where["file"], where["line"]) for level, where, _ in branch.annotations] == [
        ("error", "pkg/kernels.py", "7"),
        ("error", "pkg/tests/test_it.py", "14"),
    ]
    assert "test_halve[##[error]one, ::error::two 100%0A]" in branch.annotations[0][2]
    assert actions.workspace.git("status", "--porcelain", "--", ":!*.pyc") == ""


def test_a_fork_is_checked_and_the_offered_line_accepts_its_loss(actions, branch):
    fork = Repo(actions.folder / "fork")
    fork.git("pull", "--quiet", str(actions.origin.path), "main")
    line = re.search(r'\[accepted\]\n.* = "', branch.summary)[0]
    (fork.path / "pkg/ulpwatch.toml").write_text(f'{CONFIG}{line}Half the bandwidth"\n')
    fork.commit(files=LOSSY)
    job = actions.run(pull_request(actions.origin, 2, fork), **INPUTS)
    assert job.passed and job.outputs["verdict"] == "accepted", job.log
    assert "The reason is `Half the bandwidth`" in job.summary and job.annotations == []


@pytest.mark.parametrize(
    ("advisory", "inputs", "cause"),
    [
        (True, {"working-directory": "."}, "there is no ulpwatch.toml"),
        (False, {"working-directory": "$(touch pwned)"}, "No such file or directory"),
        (False, {"args": "--nonsense `touch pwned`"}, "does not take these `args`"),
    ],
)
def test_what_cannot_run_fails_the_job_unless_that_only_advises(actions, advisory, inputs, cause):
    event = push(actions.origin.git("rev-parse", "main"), ref="refs/heads/other")
    job = actions.run(event, advisory=str(advisory).lower(), **inputs)
    assert (job.passed, job.outputs["verdict"]) == (advisory, "error")
    assert [level for level, *_ in job.annotations] == ["warning" if advisory else "error"]
    assert cause in job.summary and not list(actions.workspace.path.rglob("pwned"))


def test_no_text_can_end_a_command_or_add_a_property():
    text = "a%0A,line=9::b\n::error::c"
    assert commands_in(command("error", text, file=text, line=0)) == [
        ("error", {"file": text}, text)
    ]
    assert len(commands_in(command("error", "a\r::error::b"))) == 1


def test_the_workflow_that_init_writes_is_the_manuals_and_passes_actionlint(repo, monkeypatch):
    workflow = repo.path / ".github/workflows/ulpwatch.yml"
    monkeypatch.chdir(repo.path)
    assert [main(["init", "--workflow"]) for _ in range(2)] == [0, 2]
    text = workflow.read_text()
    assert f"```yaml\n{text}```" in (REPOSITORY / "docs/action.md").read_text()
    in_readme = re.search(r"```yaml\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)
    assert text.endswith("".join(f"      {line}\n" for line in in_readme[1].splitlines()))

    workflow.rename(workflow.with_name("at_the_root.yml"))
    repo.commit(files={"a: b/ulpwatch.toml": f"{CONFIG}submodules = true"})
    monkeypatch.chdir("a: b")
    assert main(["init", "--workflow"]) == 0
    # It checks the inputs that a workflow gives only if the action is in its own repository.
    shutil.copy(REPOSITORY / "action.yml", repo.path)
    workflow.write_text(workflow.read_text().replace("OWNER/ulpwatch@main", "./"))
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed, and Debian has no package of it")
    linted = subprocess.run(
        ["actionlint"], cwd=repo.path, capture_output=True, text=True, check=False
    )
    assert linted.returncode == 0, linted.stdout + linted.stderr
