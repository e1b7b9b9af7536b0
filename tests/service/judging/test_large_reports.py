"""A large report is judged in many short transactions, and one that is cut off loses nothing."""

from contextlib import contextmanager

import pytest
from sqlalchemy import event, func, select

from support.reports import failed, measured, report
from ulpwatch_service.db import bulk
from ulpwatch_service.db.columns import PackedAs
from ulpwatch_service.db.tables.results import SeriesPoint, StoredResult
from ulpwatch_service.judging import hold
from ulpwatch_service.judging.advance import judge_waiting
from ulpwatch_service.regressions.rule import allowance
from ulpwatch_service.regressions.settling import settle_all

CHECKS = [f"check_{number}" for number in range(100)]
GOOD, BAD = report(*map(measured, CHECKS)), report(measured(CHECKS[0]), *map(failed, CHECKS[1:]))


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(bulk, "ROWS_AT_ONCE", 40)
    monkeypatch.setattr(bulk, "PAUSE", 0)
    monkeypatch.setattr(allowance, "RESULTS_AT_ONCE", 10)


@pytest.mark.only_on("sqlite")
def test_no_transaction_packs_or_unpacks_a_whole_report(site, small_batches, monkeypatch):
    counts, write = [], site.database.write

    @contextmanager
    def counting():
        counts.append(0)
        with write() as session, monkeypatch.context() as patch:
            for name in ("pack", "unpack"):
                patch.setattr(PackedAs, name, counted(getattr(PackedAs, name)))
            yield session

    def counted(method):
        def call(*arguments):
            counts[-1] += 1
            return method(*arguments)

        return call

    monkeypatch.setattr(site.database, "write", counting)
    site.judge(GOOD)
    between, tip, states = site.repo.commit(), site.repo.commit(), []
    for step in (lambda: site.judge(BAD, tip), lambda: site.answer(BAD), lambda: site.judge(GOOD)):
        step(), settle_all(site.database)
        states += [(r["state"], r["culprit"], len(r["checks"])) for r in site.regressions()]
    assert states == [("open", None, 99), ("open", between, 99), ("fixed", between, 99)]
    assert 0 < max(counts) < 40


def rows(site):
    with site.database.read() as session:
        return [
            session.scalar(select(func.count()).select_from(t)) for t in (StoredResult, SeriesPoint)
        ]


def test_a_judge_that_dies_half_way_leaves_the_job_to_the_next(site, small_batches, clock):
    def die(*_):
        raise SystemExit

    id = site.post(site.repo.commit())
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(hold, "counts_of", die)
        site.answer(GOOD)
    judge_waiting(site.database)
    assert (site.run(id)["verdict"], site.results(id)) == (None, [])
    clock.shift(60), judge_waiting(site.database)
    assert (site.run(id)["verdict"], rows(site)) == ("pass", [100, 200])


@pytest.mark.only_on("sqlite")
def test_a_run_that_is_cancelled_while_it_is_judged_keeps_no_results(site, monkeypatch):
    def cancel(report):
        site.http.post(f"/api/v1/runs/{id}/cancel").raise_for_status()
        return {}, []

    id = site.post(site.repo.commit())
    monkeypatch.setattr(hold, "counts_of", cancel)
    site.answer(GOOD)
    assert (site.run(id)["status"], rows(site)) == ("cancelled", [0, 0])


@pytest.mark.only_on("sqlite")
def test_judging_takes_as_many_queries_with_many_open_regressions_as_with_one(site):
    def queries_with(open_ones):
        while (count := len(site.regressions())) < open_ones:
            site.judge(with_failures(count + 1))
        lease = site.post(site.repo.commit()) and site.claim()
        seen.clear(), site.queue.finish(lease, with_failures(open_ones))
        return len(seen)

    def with_failures(count):
        return report(*map(failed, CHECKS[:count]), *map(measured, CHECKS[count:10]))

    seen = []
    event.listen(site.database._engine, "before_cursor_execute", lambda *_: seen.append(1))
    site.judge(with_failures(0))
    assert 0 < queries_with(1) == queries_with(6)
