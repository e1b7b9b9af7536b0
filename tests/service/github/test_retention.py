from datetime import timedelta

from sqlalchemy import func, select, update

from support.deliveries import pull
from support.reports import report
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.results import SeriesPoint
from ulpwatch_service.runs.logs import append_log
from ulpwatch_service.upkeep.retention import prune


def test_old_logs_and_closed_pull_requests_go_and_the_default_branch_stays(linked):
    site = linked.site
    linked.with_a_baseline()
    landed, closed, still_open = (linked.repo.commit() for _ in range(3))
    for number, sha in enumerate((landed, closed, still_open), 1):
        linked.deliver(pull(sha, number=number))
        linked.answer(report())
    linked.repo.git("branch", "--force", "main", landed)
    for number, sha in enumerate((landed, closed), 1):
        linked.deliver(pull(sha, "closed", number=number))
    site.post(still_open)
    with site.database.write() as session:
        for id in (1, 5):
            append_log(session, id, "Built")
    assert not prune(site.database, timedelta(days=1))

    with site.database.write() as session:
        session.execute(update(Job).where(Job.id < 5).values(finished_at=now() - timedelta(days=2)))
    while prune(site.database, timedelta(days=1)):
        pass
    assert [len(site.results(id)) for id in (1, 2, 3, 4)] == [1, 1, 0, 1]
    assert (site.log(1), site.log(5), site.run(3)["verdict"]) == ("", "Built", "pass")
    with site.database.read() as session:
        points = select(SeriesPoint.job_id, func.count()).group_by(SeriesPoint.job_id)
        assert dict(session.execute(points).all()) == {1: 2, 2: 2, 4: 2}
    assert "have been dropped" in site.http.get("/runs/3").text
    linked.deliver(pull(closed, "reopened", number=2))
    assert linked.runs()[-1] == (closed, "queued")
