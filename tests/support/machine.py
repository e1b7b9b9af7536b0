"""A stand-in worker whose commits have known times, to test what the service does with them."""

import math

from support.reports import report, timed
from ulpwatch.verdict.paired_stats import weigh_rounds
from ulpwatch.verdict.rematch_records import Answer, Speed


class Machine:
    """Attributes:
    drift: Scales every time that is not paired.
    pairings: Each pair of commits that was timed, by their places in `shas`.
    directions: For each of those, the directions that were asked for, if it was not all.
    """

    def __init__(self, site):
        self.site, self.shas, self.times, self.pairings, self.drift = site, [], {}, [], 1.0
        self.directions, site.rematcher = [], self._pair

    def commit(self, **times):
        self.shas.append(sha := self.site.repo.commit())
        self.times[sha] = times
        return sha

    def run(self, sha=None, **times):
        """Posts a commit, by default a new one, and does all the work that follows."""
        id = self.site.post(sha or self.commit(**times))
        self.drain()
        return self.site.run(id)

    def drain(self):
        while lease := self.site.claim():
            times, wanted = self.times[lease.source.sha], lease.assignment.selection
            names = [name for name in times if not wanted or (name, "eager") in wanted]
            self.site.answer(report(*(timed(n, times[n] * self.drift) for n in names)), lease)

    def blamed(self):
        """Each regression's range, by place in `shas`, with its checks and state."""
        found, place = self.site.regressions(), self.shas.index
        assert {r["kind"] for r in found} <= {"speed"} and not any(r["bisecting"] for r in found)
        return sorted(
            (place(r["last_good"]), place(r["first_bad"]), "".join(r["checks"]), r["state"])
            for r in found
        )

    def _pair(self, lease):
        new, old = lease.source.sha, lease.assignment.rival.sha
        self.pairings.append((self.shas.index(new), self.shas.index(old)))
        self.directions.append({one[-1] for one in lease.assignment.request.directions})
        speeds = []
        for name, mode in lease.assignment.request.timed:
            log = math.log(self.times[new][name] / self.times[old][name])
            speeds.append(Speed(name, mode, "forward", weigh_rounds([log] * 8, 1)))
        return Answer(speeds=tuple(speeds))
