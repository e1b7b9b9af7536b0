"""A made-up project with a long history, for `dashboard.py`.

Its commits come in eras. An era's first commit changes the bits of a third of the checks, makes
one less accurate and mends an older one. It and the next are posted, claimed and judged by the
service itself. The rest of the era copies the second's rows, with noise on each measurement.
"""

import random
import subprocess
import time
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

from sqlalchemy import insert, literal, select

from support.repos import Repo
from ulpwatch.report import Detail, Figures, Output, Paired, Report, Result, Timing
from ulpwatch.verdict.rematch_records import Answer, Speed
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Commit, Job, LogChunk, Project, Run
from ulpwatch_service.db.tables.results import Series, SeriesPoint, StoredResult
from ulpwatch_service.judging.advance import judge_waiting
from ulpwatch_service.posting.submission import submit_commit
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.queue.database_queue import DatabaseQueue
from ulpwatch_service.queue.interface import Claimant
from ulpwatch_service.regressions.settling import settle_all

ERA = 50
POOL = "bench"  # No worker serves it.
MODES = ("eager", "compile", "export")
CHECKS = [f"check_{number:02}" for number in range(40)]
#: With 5 cases of each check, these make 2,000 series in all.
BENCHMARKS = {f"bench_{number}": 2 if number < 2 else 1 for number in range(9)}
_ENVIRONMENT = {"device": "cpu", "device_name": "Made up", "torch": "2.13.0"}
_PROBES = ("mutation", "repeat", "memory", "nan", "magnitude", "gradients", "layout", "opcheck")
_LOG = "[ 12/633] check_00[size=1] in compile: pass, 0.29 ULP\n" * 700


def make_repo(path: Path, count: int) -> list[str]:
    """The SHAs, oldest first. Each era's first commit has a tag."""
    repo, script = Repo(path), []
    for number in range(count):
        script.append(
            f"commit refs/heads/main\nmark :{number + 1}\n"
            f"committer Tester <tester@example.com> {1_700_000_000 + 3600 * number} +0000\n"
            f"data <<END\nTune the kernel, take {number}\nEND\n"
            f"M 644 inline kernel.cpp\ndata <<END\nint version = {number};\nEND\n"
        )
        if number % ERA == 0:
            script.append(f"reset refs/tags/v{number // ERA}\nfrom :{number + 1}\n")
    command = ["git", "fast-import", "--quiet"]
    subprocess.run(command, cwd=path, input="\n".join(script), text=True, check=True)
    return repo.git("rev-list", "--reverse", "main").split()


def report_of(era: int, results: int | None = None) -> Report:
    """With `results`, checks get as many more cases as it takes to have so many."""
    found = [
        _benchmark(name, size, mode)
        for name, cases in BENCHMARKS.items()
        for size in range(cases)
        for mode in MODES
    ]
    keys = [(size, n, mode) for size in range(99) for n in range(len(CHECKS)) for mode in MODES]
    count = results - len(found) if results else 5 * len(CHECKS) * len(MODES)
    for size, number, mode in keys[:count]:
        harmed = any(number == e % len(CHECKS) for e in range(max(1, era - 4), era + 1))
        found.append(_check(CHECKS[number], size, mode, (era + number) // 3, harmed))
    return Report(environment=_ENVIRONMENT, results=tuple(found))


def _output(name: str, draw: random.Random, harmed: bool = False) -> Output:
    rms = draw.uniform(0.28, 0.3) * (3 if harmed else 1)
    blocks = tuple(tuple(round(draw.uniform(1, 4) * rms, 2) for _ in range(8)) for _ in range(8))
    counts = (*(draw.randrange(9000) for _ in range(5)), *[0] * 9)
    figures = {
        field: draw.random() * scale
        for field, scale in {"bias": 0.01, "rms_noise": 0.002, "bias_noise": 0.002}.items()
    }
    figures |= {"max": 4 * rms, "peak": 2 * rms}
    return Output(
        name=name,
        dtype="bfloat16",
        digest=f"{draw.getrandbits(64):016x}",
        count=sum(counts),
        rms=rms,
        plain=Figures(rms=draw.uniform(0.3, 0.31), **figures),
        budget=1.25,
        checksum=12.3456789,
        detail=Detail((48, 1024), (3, 77), "0.51172", "0.51061", counts, blocks),
        **figures,
    )


def _check(name: str, size: int, mode: str, version: int, harmed: bool) -> Result:
    draw = random.Random(f"{name} {size} {mode} {version} {harmed}")
    return Result(
        check=name,
        params={"size": size},
        mode=mode,
        status="pass",
        suite="numerics/suite.py",
        device="cpu",
        outputs=(_output("output", draw), _output("grad of x", draw, harmed)),
        compile_seconds=None if mode == "eager" else 1 + draw.random(),
        probes=dict.fromkeys(_PROBES, "pass") if mode == "eager" else {},
        inputs="0123456789abcdef",
        seconds=draw.random(),
    )


def _benchmark(name: str, size: int, mode: str) -> Result:
    draw = random.Random(f"{name} {size} {mode}")
    samples = tuple(1e-3 * draw.uniform(1, 1.05) for _ in range(25))
    timing = Timing(samples, samples[0], 2**24, 2e-3, 1e7 / samples[0])
    like = _check(name, size, mode, 0, False)
    timings = {"forward": timing, "backward": timing}
    return replace(like, kind="benchmark", outputs=like.outputs[:1], timings=timings, probes={})


@dataclass
class Filler:
    database: Database
    mirrors: Mirrors
    project: Project
    shas: list[str]

    def fill(self, start: int, end: int) -> None:
        """Commits `start` to `end`, which are both the first of an era."""
        mirror = self.mirrors.mirror(self.project)
        for first in range(start, end, ERA):
            report = report_of(first // ERA)
            self.judge(first, report)
            job_id, _, _ = self.judge(first + 1, report)
            last = first + ERA - 1
            with self.database.write() as session:
                model = session.get_one(Job, job_id)
                for facts in reversed(mirror.describe_line(self.shas[last], last, ERA - 2)):
                    commit = Commit(project_id=self.project.id, mainline=True, **vars(facts))
                    model = _copy(session, model, commit, job_id)

    def judge(self, number: int, report: Report) -> tuple[int, float, float]:
        """The job, the seconds that storing and judging took, and those of the search for steps.

        The report comes first and then its rematch's answer, as they do from a worker.
        """
        submit_commit(self.database, self.mirrors, self.project, self.shas[number])
        same = Paired("same", 1.001, 0.99, 1.01, 4)
        speeds = [Speed(*r.key, way, same) for r in report.results for way in r.timings]
        seconds, claimant = 0.0, Claimant("benchmark", POOL, 600)
        queue = DatabaseQueue(self.database)
        for work in (report, Answer(speeds=tuple(speeds))):
            if lease := queue.claim(claimant, lambda: "base"):
                queue.log(lease, _LOG if work is report else "")
                started = time.perf_counter()
                with patch("ulpwatch_service.judging.advance.search_for_slow_creep"):
                    queue.finish(lease, work)
                    settle_all(self.database)
                seconds, job_id = seconds + time.perf_counter() - started, lease.job_id
        started = time.perf_counter()
        judge_waiting(self.database)
        return job_id, seconds, time.perf_counter() - started


def _columns(row: object, *left_out: str) -> dict[str, object]:
    names = row.__table__.columns.keys()
    return {name: getattr(row, name) for name in names if name not in ("id", *left_out)}


def _copy(session, previous: Job, commit: Commit, source: int) -> Job:
    run = Run(**_columns(previous.run, "commit_id") | {"ref": commit.sha}, commit=commit)
    job = Job(**_columns(previous, "run_id") | {"baseline_id": previous.id}, run=run)
    session.add(job)
    session.flush()
    noise = (SeriesPoint.series_id * 7919 + job.id * job.id) % 1009 * job.id % 1009
    changes = {"job_id": literal(job.id), "value": SeriesPoint.value * (0.995 + noise * 1e-5)}
    for table in (StoredResult, SeriesPoint, LogChunk):
        columns = [column for column in table.__table__.columns if column.name != "id"]
        rows = select(*(changes.get(c.name, c) for c in columns)).where(table.job_id == source)
        if table is SeriesPoint:
            rows = rows.where(SeriesPoint.series_id.in_(select(Series.id)))
        session.execute(insert(table).from_select(columns, rows))
    return job
