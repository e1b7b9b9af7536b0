"""A pool of made-up workers that differ, each of which answers as the harness would."""

from dataclasses import dataclass, replace

from support.reports import failed, measured, report, retried
from ulpwatch_service.facts import FILES, PACKAGE
from ulpwatch_service.queue.interface import Claimant, RematchAssignment
from ulpwatch_service.regressions.settling import settle_all
from ulpwatch_service.runs.pools import mark_alive, mark_gone
from ulpwatch_service.settings import DEFAULT_POOL


@dataclass(frozen=True)
class Machine:
    """`system` stands for what no worker records."""

    threads: int = 1
    numpy: int = 1
    system: int = 1

    @property
    def base(self):
        return f"{self.threads}-{self.numpy}"

    @property
    def facts(self):
        return {"threads": str(self.threads), f"{PACKAGE}numpy": str(self.numpy), FILES: self.base}


def never(machine):
    return False


def always(machine):
    return True


def with_two_threads(machine):
    return machine.threads == 2


class Pool:
    """`code` has, for each commit and check, a function that says on which machines it is wrong."""

    def __init__(self, site, **machines):
        self.site, self.machines, self.code, self.measured_on = site, {}, {}, {}
        for name, machine in machines.items():
            self.start(name, machine)

    def start(self, name, machine):
        self.machines[name] = machine
        mark_alive(self.site.database, name, DEFAULT_POOL, 3600)

    def stop(self, name):
        del self.machines[name]
        mark_gone(self.site.database, name)

    def commit(self, **changes):
        parent = self.code.get(self.site.repo.git("rev-parse", "HEAD"), {})
        self.code[sha := self.site.repo.commit()] = parent | changes
        return sha

    def run(self, first, **changes):
        """Has `first` measure a new commit. Every other worker gets the first pick of the rest."""
        id = self.site.post(self.commit(**changes))
        assert self.step(first)
        self.work(sorted(self.machines, key=lambda name: name == first))
        return self.site.run(id)

    def work(self, order):
        while any(map(self.step, order)):
            settle_all(self.site.database)

    def step(self, name):
        machine = self.machines[name]
        lease = self.site.queue.claim(Claimant(name, DEFAULT_POOL, 3600), lambda: machine.base)
        if lease:
            self.site.queue.finish(lease, self._answer(lease, machine))
        return bool(lease)

    def wrong(self, sha, machine):
        return {check for check, is_wrong in self.code[sha].items() if is_wrong(machine)}

    def _answer(self, lease, machine):
        def result(sha, check):
            return failed(check) if check in self.wrong(sha, machine) else measured(check)

        task, sha = lease.assignment, lease.source.sha
        if isinstance(task, RematchAssignment):
            tries = [retry.case for retry in task.request.retries for _ in range(retry.tries)]
            theirs = [result(task.rival.sha, check) for check in tries] if task.rival else []
            return retried([result(sha, check) for check in tries], theirs)
        self.measured_on[lease.job_id] = machine
        checks = [c for c in self.code[sha] if not task.selection or (c, "eager") in task.selection]
        return replace(report(**machine.facts), results=tuple(result(sha, c) for c in checks))
