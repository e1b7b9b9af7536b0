"""Figures for Prometheus. They are read from the database, so every server gives the same."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.core import Job, JobStatus, Project, Run
from ulpwatch_service.db.tables.github import Delivery, OutboxMessage
from ulpwatch_service.projects.registry import list_projects
from ulpwatch_service.regressions.records import count_open
from ulpwatch_service.runs.pools import list_pools

_DAY = timedelta(days=1)


def _age(moment: datetime | None) -> float:
    return (now() - moment).total_seconds() if moment else 0


@dataclass(frozen=True)
class DatabaseCollector(Collector):
    """A Prometheus collector that reads its gauges from the database."""

    session: Session

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield self._jobs()
        yield from self._pools()
        yield self._job_times()
        yield from self._github()
        yield self._runs()
        yield self._regressions()

    def _jobs(self) -> GaugeMetricFamily:
        gauge = GaugeMetricFamily("ulpwatch_jobs", "Jobs by status.", labels=["pool", "status"])
        query = select(Job.pool, Job.status, func.count()).group_by(Job.pool, Job.status)
        counts = {(pool, status): n for pool, status, n in self.session.execute(query)}
        for pool in sorted({pool for pool, _ in counts}):
            for status in get_args(JobStatus):
                gauge.add_metric([pool, status], counts.get((pool, status), 0))
        return gauge

    def _pools(self) -> Iterator[GaugeMetricFamily]:
        age, workers = (
            GaugeMetricFamily(f"ulpwatch_{name}", text, labels=["pool"])
            for name, text in (
                ("queue_age_seconds", "The age of the oldest queued job."),
                ("workers", "Live workers."),
            )
        )
        for pool in list_pools(self.session):
            age.add_metric([pool.name], _age(pool.oldest))
            workers.add_metric([pool.name], pool.workers)
        yield from (age, workers)

    def _job_times(self) -> GaugeMetricFamily:
        text = "Start to verdict, of the jobs that finished in the last day."
        gauge = GaugeMetricFamily("ulpwatch_job_seconds", text, labels=["pool", "statistic"])
        query = select(Job.pool, Job.started_at, Job.finished_at)
        times = defaultdict(list)
        for pool, start, end in self.session.execute(query.where(Job.finished_at > now() - _DAY)):
            if start and end:
                times[pool].append((end - start).total_seconds())
        for pool, seconds in times.items():
            gauge.add_metric([pool, "median"], statistics.median(seconds))
            gauge.add_metric([pool, "max"], max(seconds))
        return gauge

    def _github(self) -> Iterator[GaugeMetricFamily]:
        pending = select(func.min(Delivery.received_at)).where(Delivery.due_at.is_not(None))
        for name, text, oldest in (
            ("inbox", "The age of the oldest unhandled delivery.", pending),
            (
                "outbox",
                "The age of the oldest unsent report.",
                select(func.min(OutboxMessage.created_at)),
            ),
        ):
            lag = _age(self.session.scalar(oldest))
            yield GaugeMetricFamily(f"ulpwatch_{name}_lag_seconds", text, value=lag)

    def _runs(self) -> GaugeMetricFamily:
        gauge = GaugeMetricFamily(
            "ulpwatch_runs", "Finished runs by verdict.", labels=["project", "verdict"]
        )
        query = select(Project.name, Run.verdict, func.count()).join(Run.project)
        for name, verdict, count in self.session.execute(query.group_by(Project.name, Run.verdict)):
            if verdict:
                gauge.add_metric([name, verdict], count)
        return gauge

    def _regressions(self) -> GaugeMetricFamily:
        gauge = GaugeMetricFamily(
            "ulpwatch_open_regressions", "Regressions that are open.", labels=["project"]
        )
        counts = count_open(self.session)
        for project in list_projects(self.session):
            gauge.add_metric([project.name], counts.get(project.id, 0))
        return gauge
