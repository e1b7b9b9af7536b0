"""Scripted git repositories."""

import os
import subprocess
from textwrap import dedent

_IDENTITY = {
    "GIT_AUTHOR_NAME": "Tester",
    "GIT_AUTHOR_EMAIL": "tester@example.com",
    "GIT_COMMITTER_NAME": "Tester",
    "GIT_COMMITTER_EMAIL": "tester@example.com",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}


class Repo:
    def __init__(self, path):
        self.path = path
        self._commits = 0
        path.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")} | _IDENTITY
        output = subprocess.check_output(["git", *arguments], cwd=self.path, env=env, text=True)
        return output.strip()

    def commit(self, message=None, files=None):
        """Writes the files, deleting those given as None, and returns the new commit's SHA."""
        for name, text in (files or {}).items():
            path = self.path / name
            if text is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(dedent(text))
        self._commits += 1
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", message or f"Commit {self._commits}")
        return self.git("rev-parse", "HEAD")

    def branch(self, name, start="HEAD"):
        self.git("switch", "--quiet", "--create", name, start)

    def switch(self, name):
        self.git("switch", "--quiet", name)
