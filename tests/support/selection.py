"""A scripted worker whose harness carries results over, and can be made to miss a change."""

from dataclasses import replace

from support.reports import report
from ulpwatch.codec import loads
from ulpwatch.reach import Record
from ulpwatch.report import Paired, Result
from ulpwatch.verdict.rematch_records import Answer, Speed


class Selector:
    """Answers a site's jobs from what each commit would really give.

    Attributes:
        alone: By commit, the results that differ when no other case runs first.
        today: Results that every commit gives from now on, as after an unrecorded upgrade.
    """

    def __init__(self, site):
        self.site, site.rematcher = site, self._rematch
        self.truth, self.seen, self.alone, self.today, self.environment = {}, {}, {}, [], {}

    def commit(self, *results, missed=False):
        """Changes these results. If it is `missed`, the record does not show that."""
        parent = self.site.repo.git("rev-parse", "HEAD").strip()
        sha = self.site.repo.commit()
        self.truth[sha] = self.truth.get(parent, {}) | {one.key: one for one in results}
        shown = {} if missed else {one.case: repr(one) for one in results}
        self.seen[sha] = self.seen.get(parent, {}) | shown
        return sha

    def push(self, *results, missed=False):
        sha = self.commit(*results, missed=missed)
        self.site.post(sha)
        self.drain()
        return sha

    def drain(self):
        while lease := self.site.claim():
            self.answer(lease)

    def answer(self, lease):
        if hasattr(lease.assignment, "request"):
            self.site.queue.finish(lease, self._rematch(lease))
        else:
            self.site.answer(self.measure(lease), lease)

    def measure(self, lease):
        sha, wanted = lease.source.sha, lease.assignment.selection
        results = self._gives(sha, alone=bool(wanted))
        if lease.assignment.earlier:
            earlier = loads(self.site.queue.earlier_report(lease))
            for old in earlier.measurements:
                if (
                    old.status == "pass"
                    and earlier.record.files[old.case] == self.seen[sha][old.case]
                ):
                    results[old.key] = Result.of(replace(old, carried=True))
        chosen = (one for key, one in results.items() if key in wanted or not wanted)
        return replace(report(*chosen, **self.environment), record=Record(files=self.seen[sha]))

    def _gives(self, sha, alone):
        others = (*(self.alone.get(sha, ()) if alone else ()), *self.today)
        return self.truth[sha] | {one.key: one for one in others}

    def _rematch(self, lease):
        request, rival = lease.assignment.request, lease.assignment.rival
        ours = self._gives(lease.source.sha, alone=True)
        theirs = self._gives(rival.sha, alone=True) if rival else {}
        keys = [(one.case, one.mode) for one in request.retries for _ in range(one.tries)]
        tries = (tuple(side[k].measurement for k in keys if k in side) for side in (ours, theirs))
        speeds = tuple(_speed(ours[key], theirs[key]) for key in request.timed_keys)
        return Answer(*tries, speeds)


def _speed(ours, theirs):
    ratio = ours.timings["forward"].median / theirs.timings["forward"].median
    pace = "same" if ratio == 1 else "slower" if ratio > 1 else "faster"
    paired = Paired(ratio=ratio, low=0.99 * ratio, high=1.01 * ratio, rounds=10, pace=pace)
    return Speed(*ours.key, "forward", paired)
