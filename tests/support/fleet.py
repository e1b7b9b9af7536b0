"""A server and workers as separate processes, on a real PostgreSQL and, for Celery, Redis."""

import re
import signal
import subprocess
from contextlib import suppress

import httpx

from support.api import Api, wait_for
from support.server import COMMAND, environment
from support.services import free_port

TOKEN = "planted-admin-token"
SMALL_PROJECT = {
    "ulpwatch.toml": 'suites = ["suite.py"]\nbuild = []\nmodes = ["eager"]\nexplore = "off"\n',
    "suite.py": """
        import torch
        from ulpwatch import Case, check

        @check(size=[3, 9000])
        def negate(size):
            return Case(torch.neg, torch.neg, args=(torch.ones(size),))
    """,
}


class Fleet(Api):
    """Use it in a `with` block, which ends every process that it started."""

    def __init__(self, folder, database_url, broker_url, **variables):
        self.folder, self.port, self.processes = folder, free_port(), []
        self.env = environment(
            ULPWATCH_DATABASE_URL=database_url,
            ULPWATCH_BROKER_URL=broker_url,
            ULPWATCH_ADMIN_TOKEN=TOKEN,
            ULPWATCH_DATA=str(folder / "data"),
            **variables,
        )
        super().__init__(f"http://127.0.0.1:{self.port}", TOKEN)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.send_signal(signal.SIGCONT)
            process.kill()
            process.wait()
        self.http.close()

    def start(self, *arguments, **variables):
        log = self.folder / f"{len(self.processes)}-{arguments[0]}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [COMMAND, *map(str, arguments)],
                env=self.env | variables,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self.processes.append(process)
        return process

    def start_server(self, arguments=("serve",)):
        process = self.start(*arguments, "--port", self.port)
        wait_for(lambda: process.poll() is not None or self._answers())
        assert process.poll() is None, process.log.read_text()
        return process

    def start_worker(self, pool="cpu", **variables):
        return self.start("worker", "--pool", pool, **variables)

    def start_http_worker(self, url, token, pool="cpu"):
        """It is told neither the database's address nor the admin token."""
        hidden = {"ULPWATCH_DATABASE_URL": "", "ULPWATCH_ADMIN_TOKEN": ""}
        flags = ("--url", url, "--pool", pool, "--data", self.folder / "runner")
        return self.start("worker", *flags, ULPWATCH_TOKEN=token, **hidden)

    def output(self):
        return "".join(process.log.read_text() for process in self.processes)

    def pools(self):
        return {pool["name"]: pool for pool in self.get("/pools")["items"]}

    def _answers(self):
        with suppress(httpx.TransportError):
            return self.http.get("/healthz").is_success


def name_of(worker):
    """None until it has started."""
    return (found := re.search(r"The worker (\S+) serves", worker.log.read_text())) and found[1]
