"""With no Docker engine, Compose checks the file, and its commands are run natively."""

import os
import shutil
import subprocess
import tempfile

import pytest
import yaml

from support.api import wait_for
from support.fleet import SMALL_PROJECT, TOKEN, Fleet
from support.harness import REPOSITORY
from support.requirements import needing, require, require_sandbox
from support.services import PASSWORD, Redis

SECRETS = {"POSTGRES_PASSWORD": PASSWORD, "REDIS_PASSWORD": PASSWORD, "ULPWATCH_ADMIN_TOKEN": TOKEN}


def config(**variables):
    docker = shutil.which("docker")
    plugin = (
        docker
        and not subprocess.run([docker, "compose", "version"], capture_output=True).returncode
    )
    compose = [docker, "compose"] if plugin else [require("docker-compose")]
    env = {name: os.environ[name] for name in ("PATH", "HOME")} | variables
    with tempfile.NamedTemporaryFile() as empty:  # In place of a developer's own `.env`.
        command = [*compose, "--env-file", empty.name, "--profile", "gpu", "config"]
        return subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = config(**SECRETS)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_there_is_no_default_secret(secret):
    done = config(**SECRETS | {secret: ""})
    assert done.returncode != 0 and "set it in .env" in done.stderr


def test_only_the_server_is_published_and_all_have_health_checks(services):
    assert [name for name, service in services.items() if service.get("ports")] == ["server"]
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert services["gpu-worker"]["profiles"] == ["gpu"]
    assert TOKEN not in str(services["worker"])
    assert "whole-proc" in str(services["gpu-worker"]["volumes"])


def test_its_commands_run_a_commit_and_go_on_after_redis_restarts(
    services, postgres, repo, tmp_path
):
    require_sandbox()

    def start(name, *command):
        given = {k: v for k, v in services[name]["environment"].items() if k not in fleet.env}
        return fleet.start(*(command or services[name]["command"]), **given)

    with (
        needing(Redis) as redis,
        postgres.database() as url,
        Fleet(tmp_path, url, redis.url(), CUDA_VISIBLE_DEVICES="") as fleet,
    ):
        fleet.start_server(
            [word.replace("0.0.0.0", "127.0.0.1") for word in services["server"]["command"]]
        )
        health = services["worker"]["healthcheck"]["test"][2:]
        repo.commit(files=SMALL_PROJECT)
        fleet.register(repo)
        first = fleet.post("main")
        assert (fleet.pools()["default"]["workers"], start("worker", *health).wait()) == (0, 2)
        gpu, worker = start("gpu-worker"), start("worker")
        assert fleet.finished(first)["verdict"] == "pass", fleet.output()
        assert start("worker", *health).wait() == 0
        assert gpu.wait(120) == 2 and "the pool gpu needs a GPU" in gpu.log.read_text()

        redis.stop()
        second = fleet.post(
            repo.commit(files={"ulpwatch.toml": 'suites = "x"\nbuild = "sleep 300"'})
        )
        wait_for(lambda: "The broker does not answer" in fleet.output())
        redis.start()
        wait_for(lambda: "$ sleep 300" in fleet.log(second))
        worker.terminate()
        assert worker.wait(30) == 0
        assert (fleet.run(second)["status"], fleet.pools()["default"]["workers"]) == ("queued", 0)
        assert PASSWORD not in fleet.output() and TOKEN not in fleet.output()
