"""The built wheel, installed outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support import toy
from support.api import Api, wait_for
from support.harness import REPOSITORY
from support.server import environment, running_server, ulpwatch


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder that holds it. On the import path, it comes before the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    flags = ["--no-deps", "--no-index", "--target", folder / "site", next(folder.glob("*.whl"))]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *flags], check=True, capture_output=True
    )
    packages = sorted(path.parent.name for path in REPOSITORY.glob("*/ulpwatch*/py.typed"))
    code = "import sys; print(*(__import__(name).__file__ for name in sys.argv[1:]))"
    command = [sys.executable, "-c", code, *(set(packages) - {"ulpwatch_kernels"})]
    found = subprocess.check_output(
        command, env=environment(PYTHONPATH=str(folder / "site")), text=True
    )
    assert {Path(path).parents[1] for path in found.split()} == {folder / "site"}
    return folder / "site"


def test_it_serves_runs_a_posted_commit_and_shows_it(installed, repo, page, tmp_path):
    sha = repo.commit("Add cube", toy.project("build = []"))
    program = installed / "bin/ulpwatch"
    with running_server(tmp_path / "data", program=program, PYTHONPATH=str(installed)) as server:
        server.register(repo)
        assert server.finished(server.post(sha))["verdict"] == "pass", server.log(1)
        page.goto(server.url)
        page.get_by_role("link", name="Add cube").click()
        expect(page.locator(".matrix")).to_contain_text("cubes")
        expect(page.locator("figure").last.locator(".point").first).to_be_visible()
        page.goto("about:blank")


def test_the_demo_makes_its_history_and_its_first_checks_pass(installed, tmp_path):
    """`ulpwatch demo --exit` checks the whole of it."""
    command = [installed / "bin/ulpwatch", "demo", "--port", "0", "--data", tmp_path / "data"]
    real = f"sqlite:///{tmp_path}/real.db"
    env = environment(PYTHONPATH=str(installed), ULPWATCH_DATABASE_URL=real)
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            api = Api(re.search(r"http\S+", demo.stdout.readline())[0], "none")
            wait_for(lambda: "[2/" in api.log(1) or api.run(1)["status"] == "finished")
            assert re.findall(r"\[[12]/\d+\] (\w+)", api.log(1)) == ["pass", "pass"]
        finally:
            demo.terminate()
    assert not (tmp_path / "real.db").exists()
    again = ulpwatch("demo", "--data", tmp_path / "data")
    assert (again.returncode, "not an empty folder" in again.stderr) == (2, True)
