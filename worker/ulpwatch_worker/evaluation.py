"""Carrying out a job's order: measuring its commit, or measuring it again beside a rival."""

from dataclasses import replace

from ulpwatch.codec import clean_text
from ulpwatch.project.config import ConfigError
from ulpwatch.report import Report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.queue.assignments import Donor, MeasureOrder, RematchOrder, Source
from ulpwatch_worker.builds.builder import Builder
from ulpwatch_worker.builds.reuse import reason_to_run
from ulpwatch_worker.builds.shadowing import find_stand_ins
from ulpwatch_worker.errors import CommitFault
from ulpwatch_worker.harness import run_harness, run_rematch, selection_flags
from ulpwatch_worker.job_log import Journal


def measure(source: Source, order: MeasureOrder, builder: Builder) -> Report | Donor:
    """A commit that cannot be checked gets a report whose error says why."""
    journal = builder.journal
    try:
        if order.selection:
            build = builder.obtain(source)
        else:
            config = builder.check_out(source)
            if (donor := order.donor) and config.paths is not None:
                if (why := reason_to_run(builder.mirror, donor.sha, source.sha, config)) is None:
                    journal.step("Reusing", f"Nothing in `paths` has changed since {donor.sha}")
                    return donor
                journal.write(f"The results of {donor.sha[:8]} are not reused: {why}\n")
            build = builder.build(source, config)
        flags = selection_flags(order.selection, build.config.modes)
        what = "affected cases" if order.selection else "checks and benchmarks"
        journal.step("Checking", f"Running the {what}")
        report = run_harness(build, flags, builder)
        if stand_ins := find_stand_ins(report.modules, build.own, build.venv.workspace.root):
            raise CommitFault("\n".join(stand_ins))  # The results are some other code's.
        return report
    except (CommitFault, ConfigError) as fault:
        return Report(errors=(_log_fault(fault, journal),))


def rematch(source: Source, order: RematchOrder, builder: Builder) -> Answer:
    """What cannot be done is among the answer's problems. The first results then stand."""
    journal, rival, problems = builder.journal, None, []
    try:
        build = builder.obtain(source)
        try:
            rival = builder.obtain(order.rival) if order.rival else None
        except (CommitFault, ConfigError) as fault:
            cause = _log_fault(fault, journal).partition("\n")[0]
            problems.append(f"nothing was timed in pairs or retried on the other commit: {cause}")
        beside = f" beside {order.rival.sha}" if order.rival and rival else ""
        journal.step("Measuring again", f"Measuring again{beside}")
        answer = run_rematch(build, rival, order.request, builder)
    except (CommitFault, ConfigError) as fault:
        cause = _log_fault(fault, journal).partition("\n")[0]
        answer = Answer(problems=(f"nothing was timed in pairs or retried: {cause}",))
    return replace(answer, problems=(*problems, *answer.problems))


def _log_fault(fault: Exception, journal: Journal) -> str:
    cause = clean_text(str(fault)).strip()
    journal.step("Failed", cause.partition("\n")[0])
    return cause
