"""Whether a case failed because of the worker's machine, in which case the whole job starts again.

A case's words alone do not show that. It may test an error on purpose, or call a tool that only
some machines have, and the other cases' results must not be lost for it on every commit.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ulpwatch.report import FAILING, CaseRun
from ulpwatch_worker.builds.builder import Build, Builder
from ulpwatch_worker.commands.machine_faults import MachineFault, machine_faults
from ulpwatch_worker.commands.processes import ResourceLimits, run_command
from ulpwatch_worker.errors import WorkerFault

_IMPORT_SECONDS = 300


def fault_named_by(run: CaseRun) -> MachineFault | None:
    """A fault of the disk or the machine that a failure speaks of."""
    if run.status not in FAILING:
        return None
    faults = machine_faults(f"{run.reason}\n{run.traceback}")
    return faults.get("disk") or faults.get("machine")


def blame_machine(build: Build, builder: Builder, *commits: Sequence[CaseRun]) -> None:
    """Raises if a fault that a case names comes and goes, or if the machine shows one itself.

    Each of `commits` holds all the tries of some cases on one commit's code.
    """
    named = [fault for tries in commits for one in tries if (fault := fault_named_by(one))]
    if any(one.status in FAILING for tries in commits for one in tries):
        build.confinement.blame_worker(fault for tries in commits for fault in _transient(tries))
    if any(fault.part == "machine" for fault in named):
        try_the_base(build, builder)


def _transient(tries: Sequence[CaseRun]) -> Iterable[MachineFault]:
    """The faults that one try of a case names and another does not."""
    without = {one.key for one in tries if not fault_named_by(one)}
    return filter(None, (fault_named_by(one) for one in tries if one.key in without))


def try_the_base(build: Build, builder: Builder) -> None:
    """A commit's build may break torch in its own environment, but not in the base."""
    setup, env = builder.setup, build.confinement.inherited()
    if setup.gpu:
        env["CUDA_VISIBLE_DEVICES"] = setup.gpu
    code = f"import torch; torch.ones(1, device={setup.settings.device!r}).item()"
    limits = ResourceLimits(_IMPORT_SECONDS, setup.settings.memory_limit)
    exit = run_command([setup.base.python, "-c", code], Path("/"), env, limits, builder.log)
    if not exit.succeeded:
        cause = exit.ending.rpartition("\n")[2][:300] or f"it {exit}"
        raise WorkerFault(f"The worker's own torch does not work: {cause}")
