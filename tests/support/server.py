"""The `ulpwatch` command itself, and a server started with it."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.api import Api, wait_for

COMMAND = str(Path(sys.executable).with_name("ulpwatch"))


def environment(**variables):
    return {k: v for k, v in os.environ.items() if not k.startswith("ULPWATCH_")} | variables


def ulpwatch(*arguments, cwd=None, **variables):
    command = [COMMAND, *map(str, arguments)]
    env = environment(**variables)
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)


class Server(Api):
    def __init__(self, process, data, output, has_own_mounts):
        self.process, self._output = process, output
        wait_for(lambda: "admin token" in self.output or process.poll() is not None)
        assert process.poll() is None, self.output
        url = re.search(r"serving at (\S+)", self.output)[1]
        self.data = Path(f"/proc/{process.pid}/root{data}") if has_own_mounts else data
        super().__init__(url, (self.data / "admin-token").read_text().strip())

    @property
    def output(self):
        return self._output.read_text()


@contextmanager
def running_server(data, *arguments, program=COMMAND, before=(), **variables):
    command = [*before, program, "serve", "--data", str(data), "--port", "0", *map(str, arguments)]
    with tempfile.NamedTemporaryFile() as output:
        env = environment(**variables)
        process = subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)
        try:
            server = Server(process, data, Path(output.name), bool(before))
            yield server
            server.http.close()
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
