"""The Markdown of a pull request's comment and of a check's summary.

Whatever a commit or a person wrote is set as code, so it can neither link, mention nor format.
"""

import re
from collections.abc import Iterator

from sqlalchemy.orm import Session

from ulpwatch.figures import ulps
from ulpwatch.output.findings import by_id
from ulpwatch.output.text import duration
from ulpwatch.report import Result
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.github.commit_status import CommitStatus
from ulpwatch_service.outcomes import EarlyFailure, Outcome
from ulpwatch_service.results.before_after import as_compared, figure_changes
from ulpwatch_service.results.store import find_results, list_results, results_with_findings
from ulpwatch_service.runs.links import history_url, job_url, reproduce_command

#: GitHub takes 65,535 bytes in a summary and 65,536 characters in a comment.
MAX_BYTES = 60_000
_SHOWN_WRONG, _SHOWN_FINDINGS, _SHOWN_OTHERS, _SHOWN_CAUSES = 15, 10, 25, 5
_SIGNS = {"success": "✅", "failure": "❌", "error": "⚠️", "cancelled": "⏹️"}
_OTHERS: dict[Outcome, str] = {
    "flaky": "flaky",
    "already_failing": "already failing on the baseline",
    "improved": "improved",
    "removed": "removed",
}


def render(session: Session, status: CommitStatus, site: str, notice: str = "") -> str:
    """`site` is the dashboard's public address."""
    run = status.run
    link = f" · [Run {run.id}]({site}/runs/{run.id})" if run else ""
    blocks = [f"### {_SIGNS.get(status.state, '⏳')} ulpwatch: {status.headline}"]
    blocks.append(f"Commit {status.sha}{link}")
    if notice:
        blocks.append(f"**The last command was not carried out:** {notice}.")
    if early := [block for job in (run.jobs if run else ()) for block in _early_failures(job)]:
        blocks += early
    elif status.detail:
        blocks.append(code(status.detail))
    if status.state == "unapproved":
        blocks.append(
            "It comes from a fork. To run it in a sandbox, read the diff and then comment:"
        )
        blocks.append(fenced(f"/ulpwatch approve {status.sha}"))
    if run and run.status == "finished":
        blocks += [block for job in run.jobs for block in _wrong(session, job, site)]
        blocks += [block for job in run.jobs for block in _new_findings(session, job)]
        blocks += [block for job in run.jobs for block in _others(session, job)]
        if status.state == "failure" and all(job.complete or job.is_cancelled for job in run.jobs):
            blocks.append(f"If this is meant, comment `/ulpwatch accept {status.sha} reason`.")
    return _within_limit(blocks)


def code(text: str, most: int = 500) -> str:
    text = " ".join(text.split())
    text = text if len(text) <= most else f"{text[:most]}…"
    return f"{_ticks(text, 1)} {text} {_ticks(text, 1)}" if "`" in text else f"`{text or ' '}`"


def fenced(text: str) -> str:
    return f"{_ticks(text, 3)}\n{text}\n{_ticks(text, 3)}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _within_limit(blocks: list[str]) -> str:
    """Blocks are left out whole, so that none is left open."""
    kept, space = [], MAX_BYTES
    for block in blocks:
        if (space := space - len(block.encode()) - 2) < 0:
            kept.append("The run's page has the rest.")
            break
        kept.append(block)
    return "\n\n".join(kept)


def _early_failures(job: Job) -> Iterator[str]:
    if job.early_failures:
        yield f"#### New failures so far{_pool(job)}"
        yield "The run may find more, and a retry may yet show one of these to be flaky."
    for failure in job.early_failures or ():
        yield f"{_name(failure)}: {code(failure.reason)}\n\n{fenced(failure.command)}"


def _wrong(session: Session, job: Job, site: str) -> Iterator[str]:
    for error in job.errors[:3]:
        yield f"#### Could not be checked{_pool(job)}\n\n{fenced(error[:3000])}"
    if job.errors:
        yield fenced(reproduce_command(site, job_url(job)))
    if not (results := _results(session, job, "newly_wrong", _SHOWN_WRONG)):
        return
    baseline = job.baseline
    by_key = find_results(session, baseline, [result.key for result in results])
    against = f", against {baseline.run.commit.sha}" if baseline else ", with no baseline"
    yield f"#### Newly wrong{_pool(job)}{against}"
    if job.baseline_note:
        yield code(job.baseline_note)
    yield "Each first command works in any folder, and each second one in your own build."
    for result in results:
        plot = site + history_url(
            job.run.project.name, result.check, result.case, job.run_id, job.pool
        )
        change = _before_and_after(*as_compared(by_key.get(result.key), result))
        reproduce = reproduce_command(site, job_url(job, result.key))
        lines = [f"{_name(result)}: **{change}** · [plot]({plot})", code(result.reason)]
        lines += [f"Also: {code(cause.reason)}" for cause in result.further_causes[:_SHOWN_CAUSES]]
        lines.append(fenced(reproduce))
        if not result.with_baseline_check:  # The commit's own check would show nothing.
            lines.append(fenced(result.command))
        yield "\n\n".join(lines)
    if more := job.counts["newly_wrong"] - len(results):
        yield f"And {more} more, on the run's page."


def _new_findings(session: Session, job: Job) -> Iterator[str]:
    instances = by_id(results_with_findings(session, job, "new"))
    if not (found := [instance for instance in instances if instance[1].is_new]):
        return
    yield f"#### New findings{_pool(job)}"
    yield "These are wrong on inputs that ulpwatch derived from the cases. They fail nothing."
    for result, finding, _ in found[:_SHOWN_FINDINGS]:
        yield (
            f"{_name(result)}: {code(finding.summary)}\n\n{code(finding.reason)}\n\n"
            f"{fenced(result.command_with(finding.input))}"
        )
    if found[_SHOWN_FINDINGS:]:
        yield "The run's page has more."


def _others(session: Session, job: Job) -> Iterator[str]:
    for outcome, words in _OTHERS.items():
        if results := _results(session, job, outcome, _SHOWN_OTHERS):
            yield _folded(
                f"{job.counts[outcome]} {words}{_pool(job)}", results, job.counts[outcome]
            )
    # Results with notes come first among their kind, and a note may tell of a weakened check.
    kinds: tuple[Outcome, ...] = ("known", "passed", "unsupported")
    found = [r for kind in kinds for r in _results(session, job, kind, _SHOWN_OTHERS) if r.notes]
    if found:
        yield _folded(f"Notes for the reviewer{_pool(job)}", found, len(found))


def _folded(title: str, results: list[Result], count: int) -> str:
    lines = [
        f"- {_name(r)}: {code('; '.join(r.notes) or r.reason or r.change or '', 200)}"
        for r in results
    ]
    lines += [f"- and {count - len(results)} more"] if count > len(results) else []
    return f"<details><summary>{title}</summary>\n\n" + "\n".join(lines) + "\n\n</details>"


def _before_and_after(old: Result | None, new: Result) -> str:
    """The figure that the reason is about, before and after."""
    if old is None:
        return f"new → {new.status}"
    if new.broken_input is not None:
        then, now = (side.derived.get(new.broken_input) for side in (old, new))
        return f"{then or 'right'} → {now or 'wrong'} on a derived input"
    for change in figure_changes(old, new):
        if change.blamed and change.before is not None:
            before, after = change.before, change.after
            if change.figure == "error":
                return f"{ulps(before)} → {ulps(after)} ULP"
            if change.figure == "time":
                return f"{duration(before)} → {duration(after)}"
            return f"{before / 2**20:,.1f} MiB → {after / 2**20:,.1f} MiB"
    return f"{old.status} → {new.status if new.status != 'pass' else 'regressed'}"


def _results(session: Session, job: Job, outcome: Outcome, limit: int) -> list[Result]:
    return [row.data for row in list_results(session, [job], 0, limit, outcome)]


def _name(result: Result | EarlyFailure) -> str:
    return f"{code(result.case, 200)} in {code(result.mode, 20)}"


def _pool(job: Job) -> str:
    return f" on {job.pool}" if len(job.run.jobs) > 1 else ""
