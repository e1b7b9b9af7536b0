"""Comparing each job with what comes just before it on the default branch.

Mostly that is its baseline, and its stored results tell. It is compared again when a bisection, a
backfill or a push puts other results before it. A run's own verdict and results never change.
"""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pydantic_core import to_json
from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.report import Key, Measurement, Report, Result
from ulpwatch.verdict.compare import only
from ulpwatch.verdict.confirm import conclude
from ulpwatch.verdict.new_bits import as_the_rematch_saw
from ulpwatch.verdict.parts import inheritance
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.db.bulk import batches
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.regressions import MainlineComparison, MemberGroup
from ulpwatch_service.outcomes import summary_of, tally
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.members import Member, members_by_kind
from ulpwatch_service.regressions.records import since_baseline
from ulpwatch_service.regressions.rule.allowance import Allowance
from ulpwatch_service.regressions.rule.carried import checks_rerun_at, corrections
from ulpwatch_service.regressions.rule.line import Compared, Line, load_line
from ulpwatch_service.regressions.rule.order import Evidence, Link
from ulpwatch_service.regressions.slowdowns import open_slowdown
from ulpwatch_service.results.series import (
    Point,
    delete_points_of_whole_checks,
    points_to_store,
    store_points,
)
from ulpwatch_service.results.store import find_results, load_newly_wrong, load_report
from ulpwatch_service.runs.environments import is_same_device
from ulpwatch_service.runs.rematches import answer_against, without_retries

#: The queries for one comparison take as long as unpacking so many results.
_LEAST_COST = 5


class _Comparison(NamedTuple):
    """What comparing one job gave.

    Attributes:
        points: Those that replace the job's, if it was compared again.
        slower: The benchmarks that its own rematch found slower, the first time that it is seen.
        is_corrected: Whether earlier results contradict some that it carried over.
    """

    row: MainlineComparison
    points: list[Point] | None
    slower: list[Member] | None
    is_corrected: bool


def load_levels(session: Session, job: Job, checks: Collection[str] | None = None) -> Report:
    """A job's results, with the levels that the default branch's history gives them."""
    report = load_report(session, job, checks)
    query = select(MainlineComparison.levels).filter_by(job_id=job.id)
    if not (levels := {result.key: result for result in session.scalar(query) or ()}):
        return report
    return replace(report, results=tuple(levels.get(r.key, r) for r in report.results))


def update_comparisons(session: Session, line: Line, allowance: Allowance) -> bool:
    """Makes those that are missing or stale. False means that some are left for another turn."""
    for link in _stale(line):
        job = session.get_one(Job, link.job.job_id)
        is_stored = _was_judged_against(session, line, link, job)
        cost = job.counts.get("newly_wrong", 0) if is_stored else sum(job.counts.values())
        with_no_lock = partial(_compare_with_no_lock, line.project_id, line.pool)
        if not allowance.covers(max(cost, _LEAST_COST), with_no_lock):
            return False
        made = _compare(session, line, link)
        if made.points is not None:
            _clear_points(session, job)
            store_points(session, job, made.points)
        _save(session, line, made)
    return True


def _compare_with_no_lock(project_id: int, pool: str, database: Database) -> None:
    """Makes the next comparison, and keeps it unless the line has changed meanwhile."""
    with database.read() as session:
        line = load_line(session, project_id, pool)
        if (link := next(_stale(line), None)) is None:
            return
        made = _compare(session, line, link)
    for number, some in enumerate(batches(made.points or ())):
        with database.write() as session:
            lock_project(session, project_id)
            job = session.get_one(Job, link.job.job_id)
            if number == 0:
                _clear_points(session, job)
            store_points(session, job, some)
    with database.write() as session:
        lock_project(session, project_id)
        line = load_line(session, project_id, pool)
        is_next = next(_stale(line), None) == link
        if is_next and _basis(line, link, made.row.reach) == made.row.basis:
            _save(session, line, made)


def _stale(line: Line) -> Iterator[Link]:
    """Oldest first. Each must be saved before the next is asked for, which may rest on it."""
    for link in line.links.values():
        known = line.compared.get(link.job.job_id)
        if not known or known.basis != _basis(line, link, known.reach):
            yield link


def _clear_points(session: Session, job: Job) -> None:
    if job.kind == "partial":
        delete_points_of_whole_checks(session, job)


def _save(session: Session, line: Line, made: _Comparison) -> None:
    row = session.merge(made.row)
    line.compared[row.job_id] = Compared._make(getattr(row, name) for name in Compared._fields)
    if made.is_corrected:
        session.get_one(Job, row.job_id).doubted = True
    if made.slower and (previous := line.links[row.job_id].previous):
        job = session.get_one(Job, row.job_id)
        on_line = job.baseline if job.baseline and job.baseline.run.commit.mainline else None
        open_slowdown(session, on_line or session.get_one(Job, previous.job_id), job, made.slower)


def _basis(line: Line, link: Link, reach: int) -> str:
    if link.previous is None:
        return ""
    sources = [link.previous, *link.between]
    words = [f"{job.job_id}{line.compared[job.job_id].levels_digest}" for job in sources]
    if reach < link.previous.depth:  # It looked back past a failure.
        words += [str(job.job_id) for job in _looking_back(line, link) if job.depth >= reach]
    return ",".join(words)


def _compare(session: Session, line: Line, link: Link) -> _Comparison:
    """It only reads."""
    job = session.get_one(Job, link.job.job_id)
    row = MainlineComparison(job_id=job.id, builds=_builds(job), reach=link.job.depth)
    row.worse, row.levels, row.levels_digest, row.tallies = None, None, "", None
    points, slower, is_corrected = None, None, False
    if link.previous:
        previous = session.get_one(Job, link.previous.job_id)
        judged = own = load_newly_wrong(session, job)
        if not _was_judged_against(session, line, link, job):
            judged, points, is_corrected = _compare_again(session, line, link, job, row)
        row.worse = list(_worse(session, line, link, judged)) or None
        if not is_same_device(previous.environment, job.environment):
            row.worse = [w for w in row.worse or () if w.kind == "failure"] or None
        row.reach = min(
            (line.links[w.good_id].job.depth for w in row.worse or ()), default=row.reach
        )
        if job.id not in line.compared and job.kind == "whole":
            slower = members_by_kind(own).get("speed")
    row.basis = _basis(line, link, row.reach)
    return _Comparison(row, points, slower, is_corrected)


def _builds(job: Job) -> bool | None:
    if job.complete or job.lacks_its_cases:
        return True
    if job.errors:
        return False
    # A commit may break only when all of its cases are run.
    counts = job.baseline.counts if job.baseline and job.kind == "partial" else {}
    every = sum(counts.values()) - counts.get("removed", 0)
    return True if counts and len(job.selected) >= every else None


def _was_judged_against(session: Session, line: Line, link: Link, job: Job) -> bool:
    """Whether the job's stored results are just what a new comparison would give."""
    return link.previous is None or (
        job.kind == "whole"
        and job.id not in line.compared
        and (job.baseline_id, link.between) == (link.previous.job_id, ())
        and (not job.carried or job.earlier_id == job.baseline_id)
        and not line.compared[link.previous.job_id].levels_digest
        and not since_baseline(session, job)  # An accepted one changed the job's levels.
    )


def _compare_again(
    session: Session, line: Line, link: Link, job: Job, row: MainlineComparison
) -> tuple[Report, list[Point], bool]:
    """Also fills in the row's levels and tallies, and says whether it corrected any results."""
    stored = load_report(session, job)
    checks = None if job.complete else {result.check for result in stored.results}
    before = _results_before(session, link, checks)
    rivals = before if job.complete else only(before, {result.key for result in stored.results})
    own = {result.key: result for result in stored.results}
    seen = (as_the_rematch_saw(x, own[x.key]) if x.key in own else x for x in rivals.results)
    rivals = replace(rivals, results=tuple(seen))
    corrected = corrections(stored, before)
    stored = replace(stored, results=tuple((own | corrected).values()))
    judged = conclude(stored, rivals, _own_answer(session, line, link, job))
    results = [_with_retries(result, own.get(result.key)) for result in judged.results]
    judged = replace(judged, results=tuple(results))
    row.levels = [
        r
        for r in results
        if r.key in corrected or (r.key in own and inheritance(r) != inheritance(own[r.key]))
    ] or None
    if row.levels:
        levels = to_json([(result.key, inheritance(result)) for result in row.levels])
        levels += to_json(list(corrected.values())) if corrected else b""
        row.levels_digest = ":" + hashlib.blake2b(levels, digest_size=8).hexdigest()
    row.tallies = tally(map(summary_of, results))
    return judged, points_to_store(job, judged, before), bool(corrected)


def _with_retries(judged: Result, own: Result | None) -> Result:
    """Only its retries could tell that a result is flaky, so that judgement stands.

    But its fault is not new if the results that now come before it have the same.
    """
    if not (own and own.flaky):
        return judged
    is_older = own.newly_wrong and not judged.newly_wrong
    return replace(judged, flaky=True) if is_older else own


def _results_before(session: Session, link: Link, checks: Collection[str] | None) -> Report:
    assert link.previous
    before = load_levels(session, session.get_one(Job, link.previous.job_id), checks)
    results = {result.key: result for result in before.results}
    for other in (session.get_one(Job, job.job_id) for job in link.between):
        if other.lacks_its_cases or not other.errors:  # Otherwise a case may have failed to import.
            for key in other.selected:
                results.pop(key, None)
        results |= {result.key: result for result in load_levels(session, other, checks).results}
    return replace(before, results=tuple(results.values()))


def _own_answer(session: Session, line: Line, link: Link, job: Job) -> Answer:
    """Its rematch with its baseline, but for changes that a commit in between showed first."""
    if job.baseline is None:
        return Answer()
    answer = without_retries(answer_against(job, job.baseline))
    low, high = job.baseline.run.commit.depth, link.job.depth
    inside = [id for id, other in line.links.items() if low < other.job.depth < high]
    if any(line.compared[id].worse for id in inside):
        answer = replace(answer, our_checks=_without_known_losses(session, job, answer))
    if not any(speed.paired.pace in ("slower", "faster") for speed in answer.speeds):
        return answer
    shown = {
        (speed.key, speed.direction, speed.paired.pace)
        for other in (session.get_one(Job, id) for id in inside)
        for speed in answer_against(other, other.baseline).speeds
        if speed.paired.pace != "same"
    }
    speeds = (s for s in answer.speeds if (s.key, s.direction, s.paired.pace) not in shown)
    return replace(answer, speeds=tuple(speeds))


def _without_known_losses(session: Session, job: Job, answer: Answer) -> tuple[Measurement, ...]:
    """The baseline's code predates a loss in between, so the job's own results stand in for it."""
    own = find_results(session, job, {one.key for one in answer.our_checks})
    return tuple(result.measurement for result in own.values())


def _worse(session: Session, line: Line, link: Link, judged: Report) -> Iterator[MemberGroup]:
    goods = _last_good(session, line, link, [r for r in judged.results if r.newly_wrong])
    for kind, members in members_by_kind(judged).items():
        if kind == "speed":
            continue
        by_good: dict[int, list[Member]] = {}
        for member in members:
            by_good.setdefault(goods[member["case"], member["mode"]], []).append(member)
        yield from (MemberGroup(kind, good_id, some) for good_id, some in by_good.items())


def _last_good(session: Session, line: Line, link: Link, wrong: list[Result]) -> dict[Key, int]:
    """For each result, the job that it is worse than."""
    goods: dict[Key, int] = {}
    left = {result.key: result for result in wrong}
    for earlier in _looking_back(line, link):
        if not left:
            break
        job = session.get_one(Job, earlier.job_id)
        found = find_results(session, job, left)
        asked = job.selected if job.lacks_its_cases or not job.errors else set()
        carried = _only_carried(session, link, job, found)
        for key, result in list(left.items()):
            goods[key] = job.id
            if key in carried:
                is_found = False
            elif result.status == "pass" and result.last_pass:  # A failure hid its accuracy.
                is_found = key in found and found[key].status == "pass"
            else:
                is_found = job.complete or key in found or key in asked
            if is_found:
                del left[key]
    return goods


def _only_carried(session: Session, link: Link, earlier: Job, found: dict[Key, Result]) -> set[Key]:
    """Those of an earlier job's results that say nothing of its commit.

    Only some of what is newly wrong is retried, so a retry speaks for all of its check.
    """
    job = session.get_one(Job, link.job.job_id)
    is_upgrade = earlier.environment_id != job.environment_id and not job.found_a_miss
    if is_upgrade or not earlier.carried:
        return set()
    rerun = checks_rerun_at(session, earlier, job)
    return {key for key, old in found.items() if old.carried and old.check not in rerun}


def _looking_back(line: Line, link: Link) -> Iterator[Evidence]:
    while link.previous:
        yield from (*reversed(link.between), link.previous)
        link = line.links[link.previous.job_id]
