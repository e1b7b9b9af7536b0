import shutil
import signal

import psutil

from support import toy
from support.api import wait_for
from support.server import running_server


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def end_with_its_job(server, how, starts):
    wait_for(lambda: server.log(1).count("hanging\n") == starts)
    job = psutil.Process(server.process.pid).children(recursive=True)
    assert "sleep" in [process.name() for process in job]
    server.process.send_signal(how)
    wait_for(lambda: all(has_ended(process.pid) for process in job), seconds=20)
    server.process.wait(20)
    assert "Traceback" not in server.output


def test_a_job_dies_with_its_server_and_runs_again_at_the_next_start(repo, tmp_path):
    data = tmp_path / "data"
    hang = 'test -n "$AGAIN" && exit 7; echo hanging; exec sleep 100'
    repo.commit(files={"ulpwatch.toml": toy.CONFIG + f"build = ['{hang}']"})
    for starts, how in enumerate([signal.SIGTERM, signal.SIGINT, signal.SIGKILL], 1):
        with running_server(data, "--repo", repo.path, ULPWATCH_LEASE_TIMEOUT="6") as server:
            end_with_its_job(server, how, starts)
    with running_server(data, AGAIN="1", ULPWATCH_PASS_ENV="AGAIN") as server:
        wait_for(lambda: server.run(1)["status"] == "finished", seconds=60)
        assert "exited with status 7" in server.run(1)["reason"]
        assert server.log(1).count("The job will start again") == 3
        assert list((data / "caches/builds").iterdir()) == []


def test_a_hang_fails_the_commit_and_a_fault_of_the_service_does_not(repo, tmp_path):
    data = tmp_path / "data"
    repo.commit(files={"ulpwatch.toml": toy.CONFIG + "build = ['sleep 100']"})
    with running_server(data, "--repo", repo.path, ULPWATCH_BUILD_TIMEOUT="4") as server:
        wait_for(lambda: "sleep 100" in server.log(1))
        second = server.post(repo.commit(), "repo")
        shutil.rmtree(data / "mirrors")
        shutil.rmtree(repo.path)
        hung, unlucky = server.finished(1), server.finished(second)
    assert (hung["verdict"], unlucky["verdict"]) == ("fail", "error")
    assert "time limit of 4 s" in hung["reason"]
    assert "could not get the commit" in unlucky["reason"]
