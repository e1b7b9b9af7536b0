"""A server with no worker, and a worker that has only its address and a token."""

import subprocess

import httpx

from support.api import wait_for
from support.fleet import SMALL_PROJECT
from support.server import COMMAND, environment, running_server, ulpwatch

SUITE = """
    import torch
    from ulpwatch import Case, check
    from ulpwatch.names import PROBES

    @check()
    def negate():
        return Case(lambda x: {op}, torch.neg, args=(torch.randn(100),), skip_probes=PROBES)
"""
# The build reads the variables of itself, of the process that started it, and of the worker.
SEARCH = (
    "worker=$(cut -d' ' -f4 /proc/$PPID/stat); "
    "cat /proc/self/environ /proc/$PPID/environ /proc/$worker/environ | tr '\\0' '\\n' "
    "| grep -aE 'ulpw_|^PLANTED='"
)


def test_it_finds_a_fault_in_six_commits_and_exits_and_can_do_nothing_else(repo, tmp_path):
    config = {"ulpwatch.toml": SMALL_PROJECT["ulpwatch.toml"]}
    ops = ["-x"] * 3 + ["-x.abs()"] * 3
    shas = [repo.commit(files=config | {"suite.py": SUITE.format(op=op)}) for op in ops]
    (runner := tmp_path / "runner").mkdir()
    with running_server(tmp_path / "data", "--no-worker", ULPWATCH_PRIVATE="1") as server:
        server.register(repo, pools=["cpu"]), server.register(repo, "other", pools=["cpu"])
        foreign = server.post(shas[0], "other")
        server.post(shas[0]), server.post(shas[-1])
        repo.path.rename(tmp_path / "out of reach")
        token = server.token("worker", "demo")["token"]
        flags = ("worker", "--url", server.url, "--pool", "cpu", "--until-idle")
        done = ulpwatch(*flags, cwd=runner, ULPWATCH_TOKEN=token)
        assert done.returncode == 0, done.stdout + done.stderr

        [regression] = server.regressions()
        assert (regression["culprit"], regression["bisecting"]) == (shas[3], False)
        assert "==> Running the affected cases" in server.log(regression["run"])
        [pool] = server.get("/pools")["items"]
        assert (pool["workers"], pool["queued"], server.run(foreign)["status"]) == (0, 1, "queued")
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(
            base_url=f"{server.url}/api/v1", headers=headers, trust_env=False
        ) as http:
            assert http.post("/tokens", json={"name": "a", "scope": "admin"}).status_code == 403
            assert http.get(f"/runs/{foreign}").status_code == 403


def test_a_job_cannot_find_the_token_and_stops_when_cancelled_or_the_worker_is(repo, tmp_path):
    build = f"suites = 'x.py'\nbuild = ['''{SEARCH}; echo searched $((6 * 7)); sleep 600''']"
    with running_server(
        tmp_path / "data", ULPWATCH_NO_WORKER="1", ULPWATCH_LEASE_TIMEOUT="6"
    ) as server:
        server.register(repo, pools=["cpu"], default_branch="main")
        first, second = (server.post(repo.commit(files={"ulpwatch.toml": build})) for _ in "12")
        token = server.token("worker")["token"]
        flags = ("worker", "--url", server.url, "--pool", "cpu", "--until-idle")
        env = environment(ULPWATCH_TOKEN=token, ULPWATCH_SANDBOX="off", PLANTED="in plain sight")
        with subprocess.Popen([COMMAND, *flags], cwd=tmp_path, env=env) as worker:
            try:
                log = wait_for(lambda: "searched 42" in (log := server.log(first)) and log)
                assert "PLANTED=in plain sight" in log and token not in log
                assert "***ULPWATCH_TOKEN" not in log, "the job found it, and it was masked"
                server.http.post(f"/api/v1/runs/{first}/cancel").raise_for_status()
                wait_for(lambda: server.run(second)["status"] == "running")
            finally:
                worker.terminate()
        assert (worker.returncode, server.run(second)["status"]) == (2, "queued")
        assert "The worker was stopped" in server.log(second)

        refused = ulpwatch(*flags, cwd=tmp_path, ULPWATCH_TOKEN="guess", ULPWATCH_SANDBOX="off")
        assert (refused.returncode, "the token is wrong" in refused.stderr) == (2, True)
