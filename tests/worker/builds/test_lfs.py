"""Files of Git LFS, fetched by the real git-lfs from a stand-in for a private repository's host."""

import hashlib
import threading

import pytest

from support import github
from support.link import link_to, loopback_certificate
from support.receiver import running_receiver
from support.requirements import require, require_sandbox
from support.site import running_site
from support.workers import work
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.queue import database_queue
from ulpwatch_service.queue.http_queue import HttpQueue, RelayedMirrors
from ulpwatch_service.settings import Settings
from ulpwatch_worker.machine.devices import set_up_worker
from ulpwatch_worker.worker import Worker

pytestmark = pytest.mark.only_on("sqlite")

WEIGHTS = b"the real weights\n"
OID = hashlib.sha256(WEIGHTS).hexdigest()
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{OID}\nsize {len(WEIGHTS)}\n"
FILES = {
    "ulpwatch.toml": "suites = 'x.py'\nbuild = 'cat weights.pt; false'",
    ".gitattributes": "*.pt filter=lfs",
    "weights.pt": POINTER,
}


@pytest.fixture
def git_config(tmp_path, monkeypatch):
    require("git-lfs")
    (config := tmp_path / "gitconfig").write_text(
        '[filter "lfs"]\nprocess = git-lfs filter-process\nrequired = true\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setattr(database_queue, "MAX_ATTEMPTS", 1)
    return config


@pytest.fixture
def token():
    return github.TOKEN


@pytest.fixture
def site(tmp_path, repo, database_url, hub, git_config, token):
    hub.repo, hub.lfs_files = repo, {OID: WEIGHTS}
    if token is None:
        add_credentials(git_config, github.TOKEN)
    project = {"url": f"{hub.url}/{github.REPO}.git", "github": github.REPO}
    settings = {"github_url": hub.url, "github_token": token}
    with running_site(tmp_path / "data", database_url, repo, project, **settings) as site:
        yield site


def add_credentials(config, password):
    helper = f'"!echo username=worker; echo password={password}; :"'
    config.write_text(f"{config.read_text()}[credential]\nhelper = {helper}\n")


def post(site, files, fork=False):
    site.repo.git("switch", "--quiet", *(["--detach"] if fork else []), "main")
    sha = site.repo.commit(files=FILES | files)
    if not fork:
        return site.post(sha)
    require_sandbox()
    body = {"commit": sha, "by": "dev"}
    return site.http.post("/api/v1/projects/demo/approvals", json=body).json()["id"]


@pytest.mark.parametrize("fork", [False, True], ids=["branch", "fork"])
def test_a_private_repositorys_files_are_fetched(site, fork):
    id = post(site, {".lfsconfig": "[lfs]\nlocksverify = false"}, fork)
    work(site)
    assert WEIGHTS.decode() in site.log(id)


@pytest.mark.parametrize("token", [github.TOKEN, None], ids=["the servers", "its own"])
def test_a_worker_that_comes_over_http_gets_them_with_either_credentials(site, tmp_path):
    id, queue = post(site, {}), HttpQueue(site.url, site.token("worker")["token"])
    setup = set_up_worker(Settings(data=tmp_path / "worker", device="cpu"))
    mirrors = RelayedMirrors(DataFolder(tmp_path / "worker"), queue)
    Worker(queue, mirrors, setup, "test", remote=True).work_once(threading.Event())
    queue.leave("test", "default")
    assert WEIGHTS.decode() in site.log(id)


def test_a_host_that_a_fork_names_gets_no_credentials(site, git_config, tmp_path, monkeypatch):
    def run(files):
        other.taken.clear()
        other.refusals[:] = [(401, {"WWW-Authenticate": "Basic"})]
        id = post(site, files, fork=True)
        work(site)
        was_asked = not other.refusals
        assert [headers["Authorization"] for _, headers, _ in other.taken] == []
        return was_asked, site.log(id)

    add_credentials(git_config, "made-up")
    certificate = loopback_certificate(tmp_path / "own.pem")
    monkeypatch.setenv("GIT_SSL_CAINFO", str(certificate))
    with running_receiver() as other, link_to(other.url, certificate) as secure:
        assert run({".lfsconfig": f"[lfs]\nurl = {secure.url}"})[0]
        was_asked, log = run({".lfsconfig": f"[lfs]\nurl = {other.url}"})
        assert not was_asked and "may name only an HTTPS address" in log
        included = {".lfsconfig": "[include]\npath = more", "more": f"[lfs]\nurl = {other.url}"}
        was_asked, log = run(included)
        assert not was_asked and WEIGHTS.decode() in log
