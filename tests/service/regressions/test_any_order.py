"""Random histories, delivered in random order by each way in, beside a simple model."""

import random
from dataclasses import replace

import pytest

from support import deliveries, github
from support.reports import BROKEN_BUILD, crashed, failed, measured, report
from support.site import running_site
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.github.inbox import handle_next
from ulpwatch_service.posting.polling import poll
from ulpwatch_service.projects.registry import find_project
from ulpwatch_service.queue.interface import RematchAssignment
from ulpwatch_service.regressions.settling import settle_all

CHECKS = "ab"
LEVELS = (0.29, 0.29, 1.4, 6.0, failed, crashed)


class History:
    """`code` has each commit's level for each check, and `seen` the checks that were run on it."""

    def __init__(self, site, seed):
        self.site, self.repo, self.random = site, site.repo, random.Random(seed)
        self.branch, self.code, self.seen = "main", {}, {}
        self.root = self.repo.git("rev-parse", "HEAD")
        self.code[self.root] = {"a": 0.29, "b": 0.29, "builds": True}

    def commit(self):
        code = self.code[self.repo.git("rev-parse", "HEAD")].copy()
        code["builds"] = self.random.random() > (0.1 if code["builds"] else 0.4)
        code |= {c: self.random.choice(LEVELS) for c in CHECKS if self.random.random() < 0.4}
        self.code[sha := self.repo.commit(files={"ulpwatch.toml": ""})] = code
        return sha

    def push(self):
        for _ in range(self.random.randint(1, 4)):
            self.commit()

    def merge(self):
        self.repo.branch(topic := f"topic-{len(self.code)}")
        for _ in range(2):
            self.site.post(head := self.commit())
        self.work()
        self.repo.switch(self.branch)
        self.repo.git(
            "merge", "--quiet", "--no-edit", self.random.choice(["--ff", "--no-ff"]), topic
        )
        self.code[self.repo.git("rev-parse", "HEAD")] = self.code[head]

    def force_push(self):
        self.repo.git("reset", "--quiet", "--hard", self.random.choice(self.line()[-4:]))
        if self.random.random() < 0.7:
            self.push()

    def change_branch(self):
        self.branch = f"release-{self.random.getrandbits(32)}"
        self.repo.branch(self.branch, self.random.choice(self.line()[-3:]))
        body = {"default_branch": self.branch}
        self.site.http.patch("/api/v1/projects/demo", json=body).raise_for_status()

    def line(self):
        return self.repo.git("rev-list", "--first-parent", "--reverse", "HEAD").split()

    def deliver(self, sha=None):
        """Any commit, in a way that could bring it."""
        site, line = self.site, self.line()
        sha = sha or self.random.choice(line[-5:])
        way = self.random.choice(["post", "webhook", "backfill", *["poll"] * (sha == line[-1])])
        if way == "post":
            site.post(sha)
        elif way == "webhook":
            site.http.post(**deliveries.signed(*deliveries.push(sha, f"refs/heads/{self.branch}")))
            assert handle_next(site.database, site.mirrors)
        elif way == "backfill":
            body = {"until": sha, "count": 2, "every": 2}
            site.http.post("/api/v1/projects/demo/backfill", json=body).raise_for_status()
        else:
            with site.database.read() as session:
                project = find_project(session, "demo")
            poll(site.database, site.mirrors, project)

    def work(self, rounds=1000):
        """Up to three workers, which finish in any order."""
        for _ in range(rounds):
            leases = [lease for _ in range(3) if (lease := self.site.claim())]
            if not leases:
                return
            for lease in self.random.sample(leases, len(leases)):
                is_rematch = isinstance(lease.assignment, RematchAssignment)
                self.site.queue.finish(lease, Answer() if is_rematch else self._report(lease))

    def _report(self, lease):
        code, wanted = self.code[lease.source.sha], lease.assignment.selection
        checks = [check for check in CHECKS if not wanted or (check, "eager") in wanted]
        self.seen.setdefault(lease.source.sha, set()).update(checks)
        results = [code[c](c) if callable(code[c]) else measured(c, code[c]) for c in checks]
        return replace(report(), results=tuple(results)) if code["builds"] else BROKEN_BUILD

    def found(self):
        settle_all(self.site.database)
        listed = self.site.get("/projects/demo/regressions", limit=200)["items"]
        line, still = self.line(), [r for r in listed if r["state"] == "open"]
        assert not any(r["bisecting"] for r in listed)
        ranges = [
            (r["kind"], line.index(r["last_good"]), line.index(r["first_bad"])) for r in still
        ]
        for (_, good, bad), r in zip(ranges, still, strict=True):
            assert r["culprit"] == (line[bad] if bad == good + 1 else None)
        return sorted(ranges)

    def expected(self):
        """The model: one walk along the commits that were run, for each check and for the build."""
        ran = [
            (at, self.code[s], self.seen[s]) for at, s in enumerate(self.line()) if s in self.seen
        ]
        found = set()
        for check in CHECKS:
            losses, failure, last_pass = [], None, None
            for at, code, seen in ran:
                if not (code["builds"] and check in seen):
                    continue
                if callable(level := code[check]):
                    failure = failure or (last_pass and ("failure", last_pass[0], at))
                    continue
                losses = [(loss, good) for loss, good in losses if level > good]
                if last_pass and level > last_pass[1]:
                    losses.append((("accuracy", last_pass[0], at), last_pass[1]))
                failure, last_pass = None, (at, level)
            found |= {loss for loss, _ in losses} | ({failure} if failure else set())
        built = [at for at, code, seen in ran if code["builds"] and len(seen) == len(CHECKS)]
        broken = [at for at, code, _ in ran if not code["builds"] and built and at > built[-1]]
        return sorted(found | {("build", built[-1], at) for at in broken[:1]})


@pytest.mark.parametrize("seed", range(3))
def test_the_open_regressions_follow_from_the_results_and_the_graph(
    tmp_path, repo, database_url, seed
):
    linked = {"project": {"github": github.REPO}, "github_webhook_secret": github.SECRET}
    with running_site(tmp_path / "data", database_url, repo, **linked) as site:
        history = History(site, f"{seed} {database_url[:6]}")
        choose = history.random.choice
        moves = [
            history.push,
            history.push,
            history.merge,
            history.force_push,
            history.change_branch,
        ]
        for move in (history.push, *(choose(moves) for _ in range(4))):
            move()
            history.deliver()
            history.work(rounds=choose([0, 1, 2, 1000]))
        line = history.line()
        for sha in history.random.sample([line[0], line[-1]], 2):
            history.deliver(sha)
        history.work()
        assert history.found() == history.expected()
        for sha in history.random.sample(line, len(line)):
            if len(history.seen.get(sha, ())) < len(CHECKS):
                history.deliver(sha)
        history.work()
        assert history.found() == history.expected()
