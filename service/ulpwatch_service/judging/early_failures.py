"""Telling of new failures before the verdict. Whatever is in doubt is left for the verdict."""

from collections.abc import Iterable, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.report import Key, Measurement
from ulpwatch.verdict.compare import compare_result
from ulpwatch.verdict.edits import is_edited
from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.judging.baselines import Baseline, foresee_baseline
from ulpwatch_service.outcomes import EarlyFailure
from ulpwatch_service.regressions.members import keys_of
from ulpwatch_service.results.series import once_flaky
from ulpwatch_service.results.store import find_results
from ulpwatch_service.runs.announcements import announce_run

#: One failure of each check is kept, up to so many. Each may cost a write to GitHub.
MAX_KEPT = 5
_MAX_CHARACTERS = 2000


def take_failures(
    session: Session, job: Job, failures: Sequence[Measurement], baseline: Baseline | None = None
) -> None:
    """Keeps those that are new beside the baseline, which by default is the one foreseen."""
    kept = {failure.check: failure for failure in job.early_failures or ()}
    # A timeout may be the machine's doing.
    failures = [f for f in failures if f.status in ("fail", "crash") and f.check not in kept]
    if not failures or len(kept) >= MAX_KEPT or job.run.purpose != "commit":
        return
    if (baseline := baseline or foresee_baseline(session, job)) is None:
        return
    for new in _newly_failing(session, job, failures, baseline):
        reason, command = new.reason[:_MAX_CHARACTERS], new.command
        if len(kept) < MAX_KEPT and len(command) <= _MAX_CHARACTERS:
            early = EarlyFailure(new.check, new.case, new.mode, new.status, reason, command)
            kept.setdefault(new.check, early)
    if len(kept) > len(job.early_failures or ()):
        job.early_failures = list(kept.values())
        announce_run(job.run)


def _newly_failing(
    session: Session, job: Job, failures: Sequence[Measurement], baseline: Baseline
) -> Iterable[Measurement]:
    before = find_results(session, baseline.job, [failure.key for failure in failures])
    excused = once_flaky(session, job) | _accepted_after(session, baseline.job)
    for new in failures:
        old = before.get(new.key)
        result = compare_result(new, old)
        # An edited check may yet turn out to fail on the baseline's code too.
        is_sure = old is None or (old.method == new.method and not is_edited(new, old))
        if result.newly_wrong and is_sure and new.key not in excused:
            yield new


def _accepted_after(session: Session, baseline: Job | None) -> set[Key]:
    if baseline is None:
        return set()
    query = select(Regression.members).filter_by(
        project_id=baseline.run.project_id, state="accepted"
    )
    query = query.join(Regression.job).join(Job.run).join(Run.commit)
    found = session.scalars(query.where(Commit.depth > baseline.run.commit.depth))
    return {key for members in found for key in keys_of(members)}
