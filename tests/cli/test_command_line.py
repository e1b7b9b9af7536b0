import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import ulpwatch_cli
from support.server import running_server, ulpwatch
from ulpwatch import report


def refused(done, cause):
    return done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr


def test_help_lists_every_command():
    words = ulpwatch("--help", NO_COLOR="1").stdout.split()
    assert {"check", "bench", "audit", "init", "serve", "submit"} <= set(words)
    assert {"rerun", "cancel", "compare", "regressions", "triage"} <= set(words)


def test_the_harness_works_with_none_of_the_dependencies(tmp_path):
    for package in (Path(ulpwatch_cli.__file__).parent, Path(report.__file__).parent):
        (tmp_path / package.name).symlink_to(package)

    def run(*arguments):
        code = "import sys; from ulpwatch_cli.entry import main; sys.exit(main())"
        command = [sys.executable, "-S", "-c", code, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "--baseline" in run("check", "--help").stdout
    assert refused(run("serve"), "without --no-deps")


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert refused(ulpwatch("serve", "--port", port, cwd=tmp_path), f"port {port} on 127.0.0.1")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"ULPWATCH_MEMORY_LIMIT": "lots"}, "ULPWATCH_MEMORY_LIMIT"),
        ({"ULPWATCH_DATABASE_URL": "nonsense"}, "ULPWATCH_DATABASE_URL must look like"),
        ({"ULPWATCH_PYTHON": os.devnull}, "is not an executable"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, variables, cause):
    assert refused(ulpwatch("serve", "--port", 0, cwd=tmp_path, **variables), cause)


def test_serving_a_repository_twice_and_submitting_to_it(repo):
    repo.commit("No config here")
    repo.git("switch", "--quiet", "--detach")
    repo.git("branch", "--delete", "main")
    data, inside = repo.path / ".ulpwatch", repo.path / "deep"
    inside.mkdir()
    with running_server(data, "--repo", inside) as server:
        token = (data / "admin-token").read_text()
        assert (data / "admin-token").stat().st_mode & 0o777 == 0o600
        assert str(data / "admin-token") in server.output
        assert token.strip() not in server.output
        assert f"{server.url}/runs/1" in server.output
        assert "no ulpwatch.toml" in server.finished(1)["reason"]
        assert refused(ulpwatch("serve", "--data", data, "--port", 0), f"at {server.url}")
    assert server.process.returncode == 0
    assert repo.git("status", "--porcelain") == ""

    with running_server(data, "--repo", repo.path) as server:
        assert (data / "admin-token").read_text() == token
        assert len(server.get("/projects/repo/runs")["items"]) == 1
        done = ulpwatch("submit", "repo", "HEAD", "--wait", cwd=inside)
        assert done.returncode == 1
        assert "fail: there is no ulpwatch.toml" in done.stdout
        assert refused(ulpwatch("submit", "repo", "nope", cwd=inside), "unknown commit 'nope'")
        wrong = ulpwatch("submit", "repo", "HEAD", cwd=inside, ULPWATCH_ADMIN_TOKEN="wrong")
        assert refused(wrong, "the token is wrong")
