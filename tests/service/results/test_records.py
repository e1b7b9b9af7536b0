from dataclasses import replace
from datetime import timedelta

from sqlalchemy import update

from support.reports import failed, measured, report
from ulpwatch.reach import Reach, Record
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.results.records import record_of
from ulpwatch_service.upkeep.retention import prune

RECORD = Record(reaches={"1": Reach(code=("ops.py::norm",))})


def records(site, *job_ids):
    with site.database.read() as session:
        return [record_of(session, session.get_one(Job, id)) for id in job_ids]


def test_an_old_record_stays_only_for_a_regression_or_for_the_newest_results(site):
    for result in (measured(), measured(), failed(), failed(), failed()):
        site.judge(replace(report(result), record=RECORD))
    site.post(site.repo.commit())
    lease = site.claim()
    site.answer(lease.assignment.reusable, lease)
    assert not prune(site.database, timedelta(days=1))
    assert records(site, 1, 2, 3, 4, 5, 6) == [RECORD] * 6

    with site.database.write() as session:
        session.execute(update(Job).values(finished_at=now() - timedelta(days=2)))
    assert prune(site.database, timedelta(days=1))
    assert records(site, 1, 2, 3, 4, 5, 6) == [None, RECORD, RECORD, None, RECORD, RECORD]
