"""A worker that comes over HTTP, in the test's own process."""

import threading

import pytest
import torch

from support.link import link_to, loopback_certificate
from support.reports import report
from support.repos import Repo
from support.requirements import require_sandbox
from support.services import free_port
from support.site import TOKEN
from ulpwatch.engine.environment import describe
from ulpwatch_cli import commands, work_remotely
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.errors import Refusal
from ulpwatch_service.queue.http_queue import HttpQueue, RelayedMirrors
from ulpwatch_service.settings import Settings
from ulpwatch_worker.machine.devices import set_up_worker
from ulpwatch_worker.worker import Worker


def work_until_idle(url, token, folder, sandbox="off"):
    queue = HttpQueue(url, token, until_idle=True)
    setup = set_up_worker(Settings(data=folder, device="cpu", sandbox=sandbox))
    worker = Worker(queue, RelayedMirrors(DataFolder(folder), queue), setup, "test", remote=True)
    assert work_remotely.take_jobs(worker, queue, True, threading.Event())


@pytest.mark.only_on("sqlite")
def test_a_build_that_an_upgrade_broke_names_the_versions(site, tmp_path):
    here = describe(torch.device("cpu"))
    good = site.repo.commit(files={"ulpwatch.toml": "suites = 'x.py'\nbuild = 'exit 1'"})
    site.judge(report(**here | {"torch": "2.0.0"}), good)
    id = site.post(site.repo.commit())
    work_until_idle(site.url, site.token("worker")["token"], tmp_path / "worker")
    [found] = site.regressions()
    assert (found["kind"], found["culprit"]) == ("build", None)
    assert found["environment_change"] == f"torch 2.0.0 → {torch.__version__}"
    assert not site.run(id)["jobs"][0]["environment"]


@pytest.mark.only_on("sqlite")
def test_an_outage_during_the_fetch_costs_no_attempt(site, tmp_path, monkeypatch):
    def cut_for_a_while(queue):
        link.fault = "cut"
        threading.Timer(1.5, setattr, (link, "fault", None)).start()
        monkeypatch.undo()
        return queue.relay()

    id = site.post("main")
    monkeypatch.setattr(HttpQueue, "relay", cut_for_a_while)
    with link_to(site.url) as link:
        work_until_idle(link.url, site.token("worker")["token"], tmp_path / "worker")
    assert (site.run(id)["verdict"], "start again" in site.log(id)) == ("fail", False)


@pytest.mark.only_on("sqlite")
def test_https_with_an_authority_of_ones_own_brings_a_commit_that_has_a_submodule(
    site, tmp_path, monkeypatch, capsys
):
    Repo(tmp_path / "library").commit(files={"header.h": "from the submodule"})
    site.repo.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", "../library", "lib")
    config = "suites = 'x.py'\nsubmodules = true\nbuild = 'cat lib/header.h; false'"
    sha = site.repo.commit(files={"ulpwatch.toml": config})
    certificate, token = loopback_certificate(tmp_path / "own.pem"), site.token("worker")["token"]
    monkeypatch.setattr(work_remotely, "_FIRST_PATIENCE", 0)
    monkeypatch.setenv("ULPWATCH_TOKEN", TOKEN)
    with link_to(site.url, certificate) as link:
        with pytest.raises(Refusal, match="certificate verify failed"):
            work_until_idle(link.url, token, tmp_path / "worker")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        assert commands.run(["submit", "demo", sha, "--url", link.url]) == 2
        assert "SSL_CERT_FILE does not name a file" in capsys.readouterr().err
        for name in ("SSL_CERT_FILE", "GIT_SSL_CAINFO"):
            monkeypatch.setenv(name, str(certificate))
        with pytest.raises(SystemExit, match="0"):
            commands.run(["submit", "demo", sha, "--url", link.url])
        work_until_idle(link.url, token, tmp_path / "worker")
    assert "from the submodule" in site.log(1)


@pytest.mark.only_on("sqlite")
def test_a_forks_commit_is_on_no_branch_and_comes_through_the_server_to_the_sandbox(site, tmp_path):
    require_sandbox()
    site.repo.git("switch", "--quiet", "--detach")
    config = "suites = 'x.py'\nbuild = 'echo built $((6 * 7)); false'"
    approval = {"commit": site.repo.commit(files={"ulpwatch.toml": config}), "by": "dev"}
    id = site.http.post("/api/v1/projects/demo/approvals", json=approval).json()["id"]
    site.repo.path.rename(tmp_path / "out of reach")
    work_until_idle(site.url, site.token("worker")["token"], tmp_path / "worker", "required")
    assert "as it is a fork's, no network" in site.log(id) and "built 42" in site.log(id)


def test_a_worker_that_cannot_start_says_why(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(work_remotely, "_FIRST_PATIENCE", 0)
    with pytest.raises(Refusal, match=r"has not answered.*refused"):
        work_until_idle(f"http://127.0.0.1:{free_port()}", "token", tmp_path)
    for name in ("TOKEN", "URL", "BROKER_URL"):
        monkeypatch.delenv(f"ULPWATCH_{name}", raising=False)
    for flags, cause in [
        ("--until-idle", "needs --url"),
        ("--url 127.0.0.1:9", "not an address"),
        ("--url http://127.0.0.1:port", "not an address"),
        ("--url http://127.0.0.1:9", "set ULPWATCH_TOKEN"),
    ]:
        assert commands.run(["worker", *flags.split()]) == 2
        assert cause in capsys.readouterr().err
