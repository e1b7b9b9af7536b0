"""The real server, beside a host that hangs and on a disk that fills up."""

import signal
import socket
import time
from contextlib import closing, suppress

import psutil
from sqlalchemy import update

from support import github
from support.api import wait_for
from support.deliveries import push, signed, unannounced_pull
from support.mounts import with_mounts
from support.repos import Repo
from support.server import running_server
from support.services import silent_host
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project


def post_and_leave(server, path):
    body = '{"commit": "main"}'
    head = f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n"
    head += f"Authorization: {server.http.headers['authorization']}\r\n"
    client = socket.create_connection(("127.0.0.1", server.http.base_url.port))
    client.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
    return client


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_a_host_that_hangs_holds_up_only_its_own_project(repo, hub, tmp_path):
    data, polled = tmp_path / "data", Repo(tmp_path / "polled")
    polled.commit(), repo.commit()
    repo.branch("topic")
    unannounced_pull(hub, head := repo.commit(files={"ulpwatch.toml": ""}))
    repo.switch("main")
    variables = {"ULPWATCH_GITHUB_URL": hub.url, "ULPWATCH_GITHUB_TOKEN": github.TOKEN}
    variables |= {"ULPWATCH_GITHUB_WEBHOOK_SECRET": github.SECRET, "ULPWATCH_SANDBOX": "off"}
    with silent_host() as url, running_server(data, **variables) as server:

        def has_finished(project, sha):
            runs = server.get(f"/projects/{project}/runs")["items"]
            return (sha, "finished") in [(run["commit"], run["status"]) for run in runs]

        def fetches():
            family = psutil.Process(server.process.pid).children(recursive=True)
            with suppress(psutil.Error):
                return [p for p in family if url in p.cmdline() and "remote-http" in p.name()]

        server.register(repo, "silent")
        with closing(Database(f"sqlite:///{data}/ulpwatch.db")) as db, db.write() as session:
            session.execute(update(Project).values(url=url, poll_seconds=1, github="octo/silent"))
        server.http.post(**signed(*push(head, repository={"full_name": "octo/silent"})))
        wait_for(lambda: len(fetches() or ()) == 2, 20)  # The poll's and the delivery's.
        clients = [post_and_leave(server, "/api/v1/projects/silent/runs") for _ in range(100)]
        time.sleep(0.5)
        for client in clients[:-10]:
            client.close()
        assert server.http.get("/healthz", timeout=5).status_code == 200

        server.register(polled, "polled", poll_seconds=1)
        server.register(repo, "linked", github=github.REPO)
        wait_for(lambda: head in [status["sha"] for status in hub.statuses], 30)
        server.http.post(**signed(*push(pushed := repo.commit())))
        tip = polled.commit()
        wait_for(lambda: has_finished("polled", tip) and has_finished("linked", pushed), 30)

        family = psutil.Process(server.process.pid).children(recursive=True)
        assert wait_for(fetches, 5)
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: server.process.poll() is not None and not any(map(is_alive, family)), 10)
        for client in clients[-10:]:
            with client:
                assert b" 503 " in client.recv(100)
        assert "Traceback" not in server.output


def test_a_full_disk_is_named_and_is_no_commits_fault(repo, tmp_path):
    (data := tmp_path / "data").mkdir()
    disk = ("-t", "tmpfs", "-o", "size=24m", "tmpfs")
    before = with_mounts([(*disk, data), ("--mkdir", *disk, data / "caches")])
    fill = "head -c 30000000 /dev/zero > big.o 2>/dev/null"
    repo.commit(files={"ulpwatch.toml": f'suites = "x.py"\nbuild = "{fill}"'})
    with running_server(data, "--repo", repo.path, before=before, ULPWATCH_SANDBOX="off") as server:
        run = server.finished(1)
        assert (run["verdict"], server.regressions("repo")) == ("error", [])
        assert "3 attempts. The disk of the worker's caches" in run["reason"]

        with suppress(OSError):
            (server.data / "filler").write_bytes(bytes(30_000_000))
        post = server.http.post("/api/v1/projects/repo/runs", json={"commit": repo.commit()})
        for response in (server.http.get("/healthz"), post):
            assert response.status_code == 503, response.text
            assert response.json()["detail"] == "the disk of the server's data folder is full"
        (server.data / "filler").unlink()
        assert server.http.get("/healthz").is_success and server.post("main", "repo") == 2
