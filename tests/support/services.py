"""Throwaway PostgreSQL and Redis servers on loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import redis

from support.api import wait_for

PASSWORD = "planted-service-password"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def silent_host():
    """The address of a git host that accepts connections and says nothing."""
    with socket.create_server(("127.0.0.1", 0), backlog=200) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/silent.git"


class Service:
    def __enter__(self):
        self.folder, self.port, self.process = Path(tempfile.mkdtemp()), free_port(), None
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        self.process = self.launch()
        wait_for(lambda: self.process.poll() is not None or self.answers(), 60)
        assert self.process.poll() is None, f"{type(self).__name__} did not start"

    def stop(self):
        self.process.send_signal(self.STOP)
        self.process.wait()


class Postgres(Service):
    STOP = signal.SIGQUIT  # With no checkpoint, as in a crash.

    @staticmethod
    def program():
        found = [
            shutil.which("postgres"),
            *sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres")),
        ]
        return next((Path(path) for path in found if path), None)

    def launch(self):
        options = {"cwd": self.folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(self.folder, "nobody")
            options["user"] = "nobody"
        if not (self.folder / "data").exists():
            (self.folder / "password").write_text(PASSWORD)
            flags = [
                "-U",
                "ulpwatch",
                "--pwfile=password",
                "-A",
                "password",
                "-E",
                "UTF8",
                "--no-locale",
                "-N",
            ]
            subprocess.run(
                [self.program().with_name("initdb"), *flags, "data"], check=True, **options
            )
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        return subprocess.Popen([self.program(), *flags], **options)

    def url(self, name="postgres"):
        return f"postgresql://ulpwatch:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True

    @contextmanager
    def database(self, template="template1"):
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield self.url(name)
        self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)


class Redis(Service):
    STOP = signal.SIGKILL

    def __init__(self, *flags):
        self.flags = flags

    @staticmethod
    def program():
        return shutil.which("redis-server")

    def launch(self):
        flags = [
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--requirepass",
            PASSWORD,
        ]
        return subprocess.Popen(
            [self.program(), *flags, *self.flags], cwd=self.folder, stdout=subprocess.DEVNULL
        )

    def url(self):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"

    def answers(self):
        with suppress(redis.ConnectionError), redis.from_url(self.url()) as client:
            return client.ping()

    def flush(self):
        with redis.from_url(self.url()) as client:
            client.flushall()
