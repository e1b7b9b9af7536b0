"""From a commit to its report: check out, build, run the harness."""

import os
from collections.abc import Mapping

from ulpwatch.codec import clean_text
from ulpwatch.config import Config, ConfigError, load_config
from ulpwatch.report import Report
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.leases import Lease
from ulpwatch_service.settings import Settings
from ulpwatch_worker.base import BaseEnvironment
from ulpwatch_worker.checkout import check_out, check_out_submodules
from ulpwatch_worker.errors import CommitFault
from ulpwatch_worker.harness import run_harness, selection_flags
from ulpwatch_worker.journal import Journal
from ulpwatch_worker.processes import Limits, run_command
from ulpwatch_worker.stand_ins import editable_copies, find_stand_ins, own_modules
from ulpwatch_worker.variables import inherited_variables
from ulpwatch_worker.venv import Venv
from ulpwatch_worker.workspace import Workspace, throwaway_workspace

_CHECKOUT_SECONDS = 3600


def evaluate(lease: Lease, settings: Settings, base: BaseEnvironment, journal: Journal) -> Report:
    """A commit that cannot be checked gets a report whose error says why."""
    folder = DataFolder(settings.data)
    with throwaway_workspace(folder.workspaces, lease.job_id) as workspace:
        try:
            mirror = Mirror(folder.mirror(lease.project_id), lease.url)
            config = _fetch(mirror, lease.sha, workspace, settings, journal)
            flags = selection_flags(lease.selection, config.modes)
            return _build_and_check(config, flags, Venv(workspace, base), settings, journal)
        except (CommitFault, ConfigError) as fault:
            cause = clean_text(str(fault)).strip()
            journal.step("Failed", cause.partition("\n")[0])
            return Report(errors=(cause,))


def _fetch(
    mirror: Mirror, sha: str, workspace: Workspace, settings: Settings, journal: Journal
) -> Config:
    journal.step("Checking out", f"Checking out {sha}")
    limits = Limits(_CHECKOUT_SECONDS, settings.memory_limit)
    check_out(mirror, sha, workspace.source, limits, journal)
    config = load_config(workspace.source)
    if config.submodules:
        check_out_submodules(mirror.url, workspace.source, limits, journal)
    return config


def _build_and_check(
    config: Config, flags: list[str], venv: Venv, settings: Settings, journal: Journal
) -> Report:
    own = own_modules(venv.workspace.source, venv.base.sites)
    inherited = inherited_variables(os.environ, settings.pass_env)
    journal.step("Preparing", f"Making an environment on top of {venv.base.python}")
    hidden = editable_copies(own | {"ulpwatch"}, venv.base.sites)
    venv.create(hidden, inherited, Limits(_CHECKOUT_SECONDS, settings.memory_limit), journal)
    env = venv.variables(inherited) | config.env
    _build(config, venv, env, Limits(settings.build_timeout, settings.memory_limit), journal)

    journal.step(
        "Checking", f"Running the {'affected cases' if flags else 'checks and benchmarks'}"
    )
    venv.inject_harness()
    report = run_harness(venv, flags, env, settings, journal)
    if stand_ins := find_stand_ins(report.modules, own, venv.workspace.root):
        raise CommitFault("\n".join(stand_ins))  # The results are some other code's.
    return report


def _build(
    config: Config, venv: Venv, env: Mapping[str, str], limits: Limits, journal: Journal
) -> None:
    for command in config.build:
        journal.step("Building", f"$ {command}")
        shell = ["/bin/sh", "-e", "-c", command]
        exit = run_command(shell, venv.workspace.source, env, limits, journal)
        if not exit.succeeded:
            name = " ".join(command.split())[:200]
            raise CommitFault(f"the build failed: `{name}` {exit}\n{exit.ending}")
