"""Every worsening along the default branch, each with its narrowest range. Pure."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ulpwatch.report import Key
from ulpwatch_service.db.tables.regressions import RegressionKind
from ulpwatch_service.regressions.members import Member
from ulpwatch_service.regressions.rule.line import Line
from ulpwatch_service.regressions.rule.order import Evidence

#: What stands for the one member of a broken build.
BUILD: Key = ("", "")


class Worsening(NamedTuple):
    """One result that got worse between two jobs, or a build that broke."""

    kind: RegressionKind
    key: Key
    good: Evidence
    bad: Evidence
    member: Member | None = None

    @property
    def upgrade(self) -> tuple[object, object] | None:
        """The old and the new environment, if both jobs are of one commit."""
        if self.good.depth != self.bad.depth:
            return None
        if self.kind == "build":
            return self.good.base, self.bad.base
        return self.good.environment, self.bad.environment


def find_worsenings(line: Line) -> list[Worsening]:
    """Oldest first. One fault may show in several environments, and then counts once."""
    alike: dict[tuple[RegressionKind, Key], list[Worsening]] = defaultdict(list)
    for found in (*_of_results(line), *_of_builds(line)):
        alike[found.kind, found.key].append(found)
    kept = (one for some in alike.values() for one in _without_repeats(some))
    return sorted(kept, key=lambda one: one.bad)


def builds_after(line: Line, broken: Worsening) -> Evidence | None:
    """The first job to show that a broken build is mended, on a like worker while there is one."""
    built = [link.job for id, link in line.links.items() if line.compared[id].builds]
    if (base := broken.bad.worker_base) in line.live:
        built = [job for job in built if job.worker_base == base]
    return next((job for job in built if comes_after(job, broken)), None)


def comes_after(job: Evidence, worsening: Worsening) -> bool:
    """Whether a job can show that it is gone. One from before an upgrade knows nothing of it."""
    bad = worsening.bad
    if worsening.upgrade:
        return job.depth >= bad.depth and job.job_id > bad.job_id
    return job.depth > bad.depth


def _of_results(line: Line) -> Iterator[Worsening]:
    for job_id, link in line.links.items():
        for kind, good_id, members in line.compared[job_id].worse or ():
            good = line.links[good_id].job
            yield from (Worsening(kind, (m["case"], m["mode"]), good, link.job, m) for m in members)


def _of_builds(line: Line) -> Iterator[Worsening]:
    built: list[Evidence] = []  # The jobs of the last commit to have built, unless one broke since.
    for job_id, link in line.links.items():
        job, builds = link.job, line.compared[job_id].builds
        if builds:
            built = [*built, job] if built and built[0].depth == job.depth else [job]
        elif builds is False and built:
            if built[0].depth == job.depth:
                if all(old.base != job.base for old in built) and built[0].job_id < job.job_id:
                    yield Worsening("build", BUILD, built[0], job)
            # On another base, the last good commit might not build either.
            elif good := next((old for old in built if _is_fair(old, job)), None):
                yield Worsening("build", BUILD, good, job)
                built = []


def _is_fair(good: Evidence, broken: Evidence) -> bool:
    return good.base == broken.base or (broken.whole and good.job_id == broken.baseline_id)


def _without_repeats(alike: list[Worsening]) -> list[Worsening]:
    kept: list[Worsening] = []
    for one in sorted(alike, key=lambda one: (one.bad.depth - one.good.depth, one.bad)):
        if not any(_repeats(one, other) for other in kept):
            kept.append(one)
    return kept


def _repeats(one: Worsening, narrower: Worsening) -> bool:
    if one.upgrade or narrower.upgrade:
        return one.upgrade == narrower.upgrade
    return one.good.depth <= narrower.good.depth and narrower.bad.depth <= one.bad.depth
