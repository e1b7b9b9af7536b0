"""One invocation of the harness, from a project to its report."""

from __future__ import annotations

from collections.abc import Callable

from ulpwatch.project import Project
from ulpwatch.report import Report, Result
from ulpwatch.selection import Selection
from ulpwatch.supervisor import Options, Supervisor

#: Is given each result, how many are done, and how many there seem to be.
OnResult = Callable[[Result, int, int], None]


def run_session(
    project: Project, selection: Selection, options: Options, on_result: OnResult | None = None
) -> Report:
    results: list[Result] = []
    with Supervisor(project, options) as supervisor:
        supervisor.collect()
        cases = [case for case in supervisor.cases if selection.takes(case)]
        cases.sort(key=lambda case: case.kind == "benchmark")
        usual = len(selection.modes or project.config.modes)
        total = len(cases) * usual
        for case in cases:
            modes = supervisor.modes(case, selection.modes)
            total += len(modes) - usual
            for mode in modes:
                results.append(supervisor.run(case, mode))
                if on_result is not None:
                    on_result(results[-1], len(results), total)
        errors = supervisor.errors
        if not results and not errors:
            errors.append(selection.why_empty(supervisor.cases))
        return Report(
            environment=supervisor.environment,
            results=tuple(results),
            errors=tuple(errors),
            modules=supervisor.modules,
        )
