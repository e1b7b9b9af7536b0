"""A mirror, a source or a setting goes wrong, and posting recovers."""

import re
import shutil
import socket
import subprocess
import sys

import pytest

from support.harness import REPOSITORY
from support.reports import measured, report
from support.repos import Repo
from support.requirements import require
from support.services import silent_host
from support.site import TOKEN, serving
from ulpwatch_cli.local_repo import open_repo, run_head
from ulpwatch_service.git import command

pytestmark = pytest.mark.only_on("sqlite")

GOOD, WORSE = report(measured()), report(measured(rms=1.4))


def refusal(site, commit, project="demo"):
    response = site.http.post(f"/api/v1/projects/{project}/runs", json={"commit": commit})
    assert response.status_code == 422, response.text
    return response.json()["detail"]


def test_a_stale_lock_does_not_outlast_the_next_post(site):
    site.judge(GOOD)
    mirror, sha = site.mirrors.folder.mirror(site.folder_of()), site.repo.commit()
    for name in ("refs/heads/main", f"refs/ulpwatch/commits/{sha}", "packed-refs", "shallow"):
        (mirror / f"{name}.lock").touch()
    assert site.judge(GOOD, sha)["verdict"] == "pass"


def test_a_diff_fetches_a_missing_mirror_again_or_says_what_is_gone(site):
    site.judge(GOOD)
    site.judge(WORSE, site.repo.commit(files={"kernel.cu": "the planted line"}))
    shutil.rmtree(site.mirrors.folder.mirror(site.folder_of()))
    assert "the planted line" in site.http.get("/regressions/1/diff").text
    shutil.rmtree(site.mirrors.folder.mirror(site.folder_of()))
    shutil.rmtree(site.repo.path)
    assert "copy of the repository lacks" in site.http.get("/regressions/1/diff").json()["detail"]


def test_a_mirrored_commit_runs_again_when_its_source_is_gone(site):
    first = site.judge(GOOD)
    site.repo.branch("topic")
    topic = site.judge(WORSE)
    shutil.rmtree(site.repo.path)
    again = site.judge(WORSE, topic["commit"])
    assert (again["verdict"], again["jobs"][0]["baseline"]) == ("fail", first["commit"])
    rerun = site.http.post(f"/api/v1/runs/{first['id']}/rerun").json()
    assert (rerun["commit"], rerun["status"]) == (first["commit"], "queued")
    assert "cannot fetch" in refusal(site, "main"), "the branch may have moved"


def test_a_shallow_source_keeps_the_known_history_or_is_said_to_be_shallow(site, tmp_path):
    origin, source = site.repo, Repo(tmp_path / "shallow")

    def update(*branches):
        for branch in branches:
            words = ("--quiet", "--depth=1", "--update-head-ok", f"file://{origin.path}")
            source.git("fetch", *words, f"+{branch}:{branch}")

    first = origin.commit()
    update("main")
    site.register(source, "shallow")
    site.post("main", "shallow")
    site.answer(GOOD)
    second = origin.commit()
    update("main")
    id = site.post("main", "shallow")
    site.answer(WORSE)
    assert (site.run(id)["verdict"], site.run(id)["jobs"][0]["baseline"]) == ("fail", first)

    origin.branch("topic")
    origin.commit(), origin.commit()
    update("topic")
    assert "is shallow" in refusal(site, "topic", "shallow")
    origin.switch("main")
    origin.commit(), origin.commit()
    update("main")
    assert "is shallow" in refusal(site, "main", "shallow")
    source.git("fetch", "--quiet", "--unshallow", f"file://{origin.path}", "main", "topic")
    id = site.post("main", "shallow")
    site.answer(WORSE)
    assert site.run(id)["jobs"][0]["baseline"] == second


def test_a_host_that_says_nothing_is_given_up_on(site, monkeypatch):
    monkeypatch.setattr(command, "ANSWER_TIMEOUT", 0.3)
    with silent_host() as url:
        response = site.http.post("/api/v1/projects", json={"name": "silent", "url": url})
    assert "its host said nothing for 0.3 s" in response.json()["detail"]


def test_git_dies_with_a_server_that_is_killed():
    code = "import sys, ulpwatch_service.git.remote as r; r.tip_of(sys.argv[1], 'main', {})"
    with socket.create_server(("127.0.0.1", 0)) as host:
        url = f"http://127.0.0.1:{host.getsockname()[1]}/a.git"
        with subprocess.Popen([sys.executable, "-c", code, url]) as server:
            connection, _ = host.accept()
            server.kill()
    connection.settimeout(5)
    with connection, connection.makefile("rb") as until_it_closes:
        assert until_it_closes.read()[:4] in (b"GET ", b"")


def test_serve_repo_follows_a_renamed_branch_and_finds_a_subfolder(site):
    def start(path):
        project, id = run_head(site.database, site.mirrors, open_repo(path), "default")
        assert site.run(id)["commit"] == site.repo.git("rev-parse", "HEAD")
        return project.name, project.default_branch, project.subfolder

    root = site.repo.path
    site.repo.git("branch", "--move", "main", "master")
    site.repo.commit(files={"docs/a.md": "", "libs/ops/ulpwatch.toml": "", "libs/ops/src/a": ""})
    assert start(root) == start(root / "docs") == ("demo", "master", "")
    assert start(root / "libs/ops") == start(root / "libs/ops/src") == ("ops", "master", "libs/ops")


def test_the_readmes_curl_works_in_a_folder_whose_name_has_a_space(tmp_path, database_url):
    require("curl")
    (repo := Repo(tmp_path / "my kernels")).commit()
    (data := repo.path / ".ulpwatch").mkdir()
    (data / "admin-token").write_text(TOKEN)
    curl = re.search(r"(?s)```sh\n(curl .*?)```", (REPOSITORY / "README.md").read_text())[1]
    with serving(data, database_url) as site:
        _, id = run_head(site.database, site.mirrors, open_repo(repo.path), "default")
        script = curl.replace("http://127.0.0.1:8000", site.url)
        done = subprocess.run(["sh", "-c", script], cwd=repo.path, capture_output=True, text=True)
    assert f'"id":{id},' in done.stdout, done.stderr
