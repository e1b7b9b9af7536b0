"""The first minutes: `init`, the pytest plugin, and an environment that holds only torch."""

import os
import subprocess
import sys

from support.environments import bare_python, site_of
from support.harness import REPOSITORY, ulpwatch, write_suite


def run(cwd, *command):
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)


def test_init_writes_a_suite_that_runs_where_there_is_only_torch(tmp_path):
    python, project = bare_python(tmp_path / "bare", "torch"), tmp_path / "project"
    (site_of(tmp_path / "bare") / "ulpwatch").symlink_to(REPOSITORY / "harness/ulpwatch")
    project.mkdir()
    assert "No module named 'numpy'" in run(project, python, "-c", "import numpy").stderr
    assert run(project, python, "-m", "ulpwatch", "init").returncode == 0
    custom = """
        @torch.library.custom_op("bare::double", mutates_args=())
        def double(x: torch.Tensor) -> torch.Tensor:
            return 2 * x

        double.register_fake(torch.empty_like)

        @check()
        def custom():
            return Case(double, lambda x: x + x, args=(torch.randn(9000),), modes=["eager"])
    """
    write_suite(project / "numerics/custom.py", custom)
    ran = ulpwatch(project, "check", "--with-benchmarks", to=tmp_path / "r.json", python=python)
    assert ran.code == 0, ran.out
    assert [result.status for result in ran.report.results] == ["pass"] * 10
    assert ran["custom"].probes["opcheck"] == "pass"

    again = run(project, python, "-m", "ulpwatch", "init")
    assert (again.returncode, "already has a config" in again.stderr) == (2, True)


def test_the_suite_api_and_the_command_line_do_not_import_torch(tmp_path):
    code = "import sys, ulpwatch.cli, ulpwatch.pytest_plugin; sys.exit('torch' in sys.modules)"
    assert run(tmp_path, sys.executable, "-c", code).returncode == 0


def test_pytest_collects_suites_as_tests(tmp_path):
    (tmp_path / "ulpwatch.toml").write_text('suites = "numerics/*.py"\nmodes = "eager"\n')
    (tmp_path / "test_plain.py").write_text("def test_plain():\n    assert 1 + 1 == 2\n")
    suite = """
        import os, sys
        assert "pytest" not in sys.modules

        @check(kind=["right", "wrong", "crash", "known", "gpu"])
        def sine(kind):
            op = {"wrong": torch.cos, "known": torch.cos, "crash": lambda x: os.abort()}
            options = {"known": {"known_failure": "later"}, "gpu": {"capability": (99, 0)}}
            args = (torch.randn(9000),)
            return Case(op.get(kind, torch.sin), torch.sin, args, **options.get(kind, {}))
    """
    write_suite(tmp_path / "numerics/trig.py", suite)
    done = run(tmp_path, sys.executable, "-m", "pytest", "-q")
    assert "2 failed, 2 passed, 1 skipped, 1 xfailed" in done.stdout
    assert "FAILED numerics/trig.py::sine[kind=wrong]-eager" in done.stdout
    assert "crashed with SIGABRT" in done.stdout

    named = ["numerics/trig.py", "-k", "right", "--ulpwatch-mode", "export"]
    done = run(tmp_path, sys.executable, "-m", "pytest", "-q", *named)
    assert "1 passed, 4 deselected" in done.stdout
