"""Figures for Prometheus. They are read from the database, so every server gives the same."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from ulpwatch_service.columns import now
from ulpwatch_service.projects import list_projects
from ulpwatch_service.regressions import count_open
from ulpwatch_service.tables import Job, JobStatus, Project, Run


@dataclass(frozen=True)
class DatabaseCollector(Collector):
    session: Session

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield self._jobs()
        yield self._queue_age()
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

    def _queue_age(self) -> GaugeMetricFamily:
        query = select(func.min(Run.created_at)).join(Run.jobs).where(Job.status == "queued")
        oldest = self.session.scalar(query)
        return GaugeMetricFamily(
            "ulpwatch_queue_age_seconds",
            "The age of the oldest queued job.",
            value=(now() - oldest).total_seconds() if oldest else 0,
        )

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
