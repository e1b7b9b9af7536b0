"""`ulpwatch demo`: an ordinary server, given a made-up history to find the faults in."""

import os
import shlex
import shutil
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select

from ulpwatch_cli.demo.history import DemoCommit, make_history
from ulpwatch_cli.demo.score import score
from ulpwatch_cli.serve import serve
from ulpwatch_cli.terminal import say
from ulpwatch_service.api.dependencies import Context
from ulpwatch_service.db.tables.core import Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.errors import Refusal
from ulpwatch_service.posting.submission import submit_commit
from ulpwatch_service.projects.registry import register_project
from ulpwatch_service.settings import DEFAULT_POOL, load_settings

_PROJECT = "demo-kernels"


def demo(data: Path | None, host: str, port: int, then_exit: bool) -> int:
    if not shutil.which(shlex.split(os.environ.get("CXX") or "c++")[0]):
        raise Refusal(
            "the demo needs a C++ compiler; install one (Debian, Ubuntu: g++), or set CXX"
        )
    if data and data.exists() and (not data.is_dir() or any(data.iterdir())):
        raise Refusal(
            f"{data} is not an empty folder; to see an earlier demo, use `ulpwatch serve --data`"
        )
    with ExitStack() as stack:
        data = data or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ulpwatch-")))
        # It must never write to a real server's database, and its kernels are for the CPU.
        own = {"database_url": None, "broker_url": None, "device": "cpu", "pool": DEFAULT_POOL}
        settings = load_settings(data).model_copy(update=own)
        running = _Demo(then_exit)
        serve(settings, host, port, running.start, running.watch)
    return 0 if running.right or not then_exit else 1


@dataclass
class _Demo:
    """One run of the demo: it posts the commits, follows the server's work and scores it."""

    then_exit: bool
    commits: list[DemoCommit] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)
    right: bool = False

    def start(self, context: Context, url: str) -> list[str]:
        root = context.mirrors.folder.path / _PROJECT
        self.commits = make_history(root)
        project = register_project(context.database, context.mirrors.github, _PROJECT, str(root))
        for commit in self.commits:
            if commit.posted:
                submit_commit(context.database, context.mirrors, project, commit.sha, by_admin=True)
        return [
            f"The demo's {len(self.commits)} commits are in {root}",
            f"Watch them run at {url}/projects/{_PROJECT}\n",
        ]

    def watch(self, context: Context, stop: threading.Event) -> bool:
        shown: set[int] = set()
        while not stop.wait(0.5):
            with context.database.read() as session:
                runs = session.scalars(select(Run).order_by(Run.id)).all()
                for run in (run for run in runs if run.finished_at and run.id not in shown):
                    shown.add(run.id)
                    self._say_run(run)
                if len(shown) == len(runs):
                    self._say_score(session.scalars(select(Regression)).all())
                    return self.then_exit
        return False

    def _say_run(self, run: Run) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        word = run.verdict or (run.purpose if run.status == "finished" else run.status)
        say(f"{minutes:2}:{seconds:02}  {word:9}  {run.commit.short} {run.commit.subject}")
        if run.verdict != "pass":
            say(f"{'':18}{run.reason}")

    def _say_score(self, found: Sequence[Regression]) -> None:
        lines = score(self.commits, found)
        self.right = all(right for right, _ in lines)
        say("\n" + "\n".join(text if right else f"UNEXPECTED {text}" for right, text in lines))
        say(f"\nThat is {'exactly' if self.right else 'not'} what was planted.")
        if not self.then_exit:
            say("The dashboard stays up until you press Ctrl-C.")
