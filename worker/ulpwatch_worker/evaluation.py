"""Carrying out a job's assignment: measuring its commit, or measuring it again beside a rival."""

from contextlib import suppress
from dataclasses import replace

from ulpwatch.builds.shadowing import find_shadowed
from ulpwatch.codec import clean_text
from ulpwatch.names import PYTEST
from ulpwatch.project.config import ConfigError
from ulpwatch.report import Report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.git.command import GitError
from ulpwatch_service.git.mirror import under
from ulpwatch_service.queue.interface import (
    MeasureAssignment,
    RematchAssignment,
    ReusableJob,
    Source,
    Split,
)
from ulpwatch_worker.builds.builder import Builder
from ulpwatch_worker.builds.reuse import reason_to_run
from ulpwatch_worker.earlier import Earlier, FetchEarlier
from ulpwatch_worker.errors import CommitFault
from ulpwatch_worker.harness import HarnessWatch, run_harness, run_rematch, selection_flags
from ulpwatch_worker.job_log import JobLog
from ulpwatch_worker.machine.facts import installed_by_build


def measure(
    source: Source, assignment: MeasureAssignment, builder: Builder, fetch_earlier: FetchEarlier
) -> Report | ReusableJob | Split:
    """Builds a commit and runs its cases. If the commit is broken, the report's error says how."""
    log, shard = builder.log, assignment.shard
    try:
        if assignment.selection:
            build = builder.obtain(source)
        elif shard:
            build = builder.obtain_for_shard(source, assignment.build_key)
        else:
            config = builder.check_out(source)
            if (reusable := assignment.reusable) and config.paths is not None:
                old, new = reusable.sha, source.sha
                why = reason_to_run(builder.mirror, old, new, config, source.subfolder)
                if why is None:
                    log.step("Reusing", f"Nothing in `paths` has changed since {reusable.sha}")
                    return reusable
                log.write(f"The results of {reusable.sha[:8]} are not reused: {why}\n")
            if assignment.may_split and config.shards > 1:
                return Split(config.shards, _changed_files(source, assignment, builder))
            build = builder.build(source, config)
        modes = (*build.config.modes, *([PYTEST] if build.config.pytest else []))
        flags = selection_flags(assignment.selection, modes)
        what = "affected cases" if assignment.selection else "checks and benchmarks"
        watch = HarnessWatch(build.confinement.scratch, log.tell_failure)
        log.step("Checking", f"Running the {what}", watch.look)
        earlier = fetch_earlier() if assignment.earlier else Earlier()
        if earlier.report:
            log.write(
                f"Results of {assignment.earlier} carry over where they cannot have changed\n"
            )
        installed = installed_by_build(build.venv.site)
        first = _most_telling(source, assignment, builder)
        report = run_harness(build, flags, builder, first, shard, earlier.report, assignment.steps)
        if shadowed := find_shadowed(report.modules, build.own, build.venv.workspace.root):
            raise CommitFault("\n".join(shadowed))  # The results are some other code's.
        not_carried = earlier.not_carried or report.not_carried
        return replace(report, environment=installed | report.environment, not_carried=not_carried)
    except (CommitFault, ConfigError) as fault:
        return Report(errors=(_log_fault(fault, log),), error_code="no_report" if shard else None)


def rematch(source: Source, assignment: RematchAssignment, builder: Builder) -> Answer:
    """Measures cases again. What cannot be done is listed in `problems`, and fails nothing."""
    log, rival, problems = builder.log, None, []
    try:
        build = builder.obtain(source)
        try:
            rival = builder.obtain(assignment.rival) if assignment.rival else None
        except (CommitFault, ConfigError) as fault:
            cause = _log_fault(fault, log).partition("\n")[0]
            problems.append(f"nothing was timed in pairs or retried on the other commit: {cause}")
        beside = f" beside {assignment.rival.sha}" if assignment.rival and rival else ""
        log.step("Measuring again", f"Measuring again{beside}")
        answer = run_rematch(build, rival, assignment.request, builder)
    except (CommitFault, ConfigError) as fault:
        cause = _log_fault(fault, log).partition("\n")[0]
        answer = Answer(problems=(f"nothing was timed in pairs or retried: {cause}",))
    return replace(answer, problems=(*problems, *answer.problems))


def _most_telling(source: Source, assignment: MeasureAssignment, builder: Builder) -> list[str]:
    """What failed last time, then the files that have changed since, then what changed then."""
    if (last := assignment.last_time) is None:
        return []
    return [*last.failed, *_changed_files(source, assignment, builder), *last.changed]


def _changed_files(
    source: Source, assignment: MeasureAssignment, builder: Builder
) -> tuple[str, ...]:
    """The Python files that have changed since the last run."""
    if last := assignment.last_time:
        with suppress(GitError):  # This worker's mirror may lack that commit.
            python = [under(source.subfolder, "**/*.py")]
            changed = builder.mirror.changes(last.sha, source.sha, python)
            return tuple(file.removeprefix(f"{source.subfolder}/") for file in changed)
    return ()


def _log_fault(fault: Exception, log: JobLog) -> str:
    cause = clean_text(str(fault)).strip()
    log.step("Failed", cause.partition("\n")[0])
    return cause
