"""The tables of what jobs measured: whole results, and the points of each series."""

from typing import Annotated, Literal

from pydantic import AfterValidator
from sqlalchemy import ForeignKey, Index, Text, UniqueConstraint
from sqlalchemy.orm import (
    Mapped,
    mapped_column,
)

from ulpwatch.earlier_releases import upgraded
from ulpwatch.impact.coverage import Covered
from ulpwatch.reach import Record
from ulpwatch.report import Detail, Result, Status
from ulpwatch.verdict.outcome import Outcome
from ulpwatch_service.db.columns import PackedAs
from ulpwatch_service.db.tables.core import Base
from ulpwatch_service.outcomes import FindingState, Mark

Figure = Literal["error", "time", "bandwidth", "memory", "compile", "failure", "flaky"]


class StoredResult(Base):
    """A judged result. The columns before `data` repeat what it takes to find and count it.

    Attributes:
        position: Puts a job's results in order, worst first.
        findings: Whether it has findings, and of what kind the most notable is.
        outline: A hash of a passing measurement, which lets a comparison skip equal results.
        measured_by: If it was carried over, the id of the job that ran it.
        details: Those of its outputs. They are most of its size and seldom read, so lie apart.
    """

    __tablename__ = "results"
    __table_args__ = (Index(None, "job_id", "check_name"),)

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    check_name: Mapped[str]
    case_name: Mapped[str]
    mode: Mapped[str]
    status: Mapped[Status]
    outcome: Mapped[Outcome]
    mark: Mapped[Mark] = mapped_column(Text)
    caveats: Mapped[str] = mapped_column(server_default="")
    findings: Mapped[FindingState | None] = mapped_column(Text)
    outline: Mapped[bytes | None]
    measured_by: Mapped[int | None]
    data: Mapped[Result] = mapped_column(
        PackedAs(Annotated[Result, AfterValidator(upgraded)], {"outputs": {"__all__": {"detail"}}})
    )
    details: Mapped[list[Detail | None]] = mapped_column(PackedAs(list[Detail | None]))


class StoredRecord(Base):
    """The code that a job's results reached, from which a later job tells what to run.

    Attributes:
        coverage: Its kernels and ops with their checks, so that no page unpacks its results.
    """

    __tablename__ = "records"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    data: Mapped[Record] = mapped_column(PackedAs(Record))
    coverage: Mapped[list[Covered] | None] = mapped_column(PackedAs(list[Covered]))


class Series(Base):
    """One figure of one case, mode and pool, along the commits.

    Attributes:
        digest: A hash of the columns after it, which may be too long for an index.
        case_name: Empty in a series that sums up a whole check.
        part: The output of an error, or the direction of a time or a peak of memory.
        settled_depth: Earlier times are left out of the search for slow creep.
    """

    __tablename__ = "series"
    __table_args__ = (
        UniqueConstraint("project_id", "digest"),
        Index(None, "project_id", "check_name"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    digest: Mapped[str]
    pool: Mapped[str]
    check_name: Mapped[str]
    case_name: Mapped[str]
    mode: Mapped[str]
    figure: Mapped[Figure]
    part: Mapped[str]
    settled_depth: Mapped[int] = mapped_column(default=0)


class SeriesPoint(Base):
    """One point of a series. The table is narrow, and ordered so that a history is one range.

    Attributes:
        plain: The same figure of the reference, run in plain PyTorch.
        budget: With `bias` and `changed`, it is an error's alone.
        changed: Whether its bits differ from the result before it on the default branch, or
            elsewhere from the baseline's.
    """

    __tablename__ = "measurements"
    __table_args__ = ({"sqlite_with_rowid": False},)

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    value: Mapped[float]
    plain: Mapped[float | None]
    budget: Mapped[float | None]
    bias: Mapped[float | None]
    changed: Mapped[bool]
