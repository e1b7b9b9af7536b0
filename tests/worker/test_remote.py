"""A worker that comes over HTTP, in the test's own process."""

import threading

import pytest
import torch

from support.link import link_to
from support.reports import report
from support.services import free_port
from ulpwatch.engine.environment import describe
from ulpwatch_cli import commands, work_remotely
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.errors import Refusal
from ulpwatch_service.queue.http_queue import HttpQueue, RelayedMirrors
from ulpwatch_service.settings import Settings
from ulpwatch_worker.machine.devices import set_up_worker
from ulpwatch_worker.worker import Worker


def work_until_idle(url, token, folder):
    queue = HttpQueue(url, token, until_idle=True)
    setup = set_up_worker(Settings(data=folder, device="cpu", sandbox="off"))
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
