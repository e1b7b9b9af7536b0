"""Which histories a page shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from ulpwatch.report import Result
from ulpwatch_service import history
from ulpwatch_service.history import Stop
from ulpwatch_service.links import history_url
from ulpwatch_service.series import WHOLE_CHECK
from ulpwatch_service.tables import Project
from ulpwatch_web import formats
from ulpwatch_web.figures import Json, Line, history_figure

DEFAULT_COMMITS = 60
_OVERVIEW_PLOTS = 6  # Of each kind.
#: The figures that are drawn, in order, each with its name, its labels and its unit.
_FIGURES: dict[str, tuple[str, Callable[[float], str], str]] = {
    "time": ("Median time", formats.duration, ""),
    "error": ("Error", formats.number, "ULP"),
    "memory": ("Peak memory", formats.number, "MiB"),
    "compile": ("Time to compile", formats.duration, ""),
}


@dataclass(frozen=True)
class Plot:
    """Attributes:
    kind: The figure that its series hold.
    subject: The output or the direction that it shows.
    """

    title: str
    kind: str
    subject: str
    caption: str
    url: str
    figure: Json


@dataclass(frozen=True)
class Plotter:
    """Draws one project's histories along one timeline.

    Attributes:
        run_id: The run that the timeline leads to, if it is not simply the default branch.
    """

    session: Session
    project: Project
    pool: str
    stops: Sequence[Stop]
    run_id: int | None = None

    def case(self, check: str, case: str = WHOLE_CHECK) -> list[Plot]:
        """A plot for each figure of each direction and output."""
        found = history.load_series(
            self.session, self.project.id, self.pool, check, case, self.stops
        )
        failures = {series.mode: set(jobs) for series, jobs in found if series.figure == "failure"}
        groups: dict[tuple[str, str], dict[str, dict[int, float]]] = {}
        drawn = [(series, values) for series, values in found if series.figure in _FIGURES]
        for series, values in sorted(drawn, key=lambda pair: list(_FIGURES).index(pair[0].figure)):
            per = 2**20 if series.figure == "memory" else 1
            scaled = {job: value / per for job, value in values.items()}
            groups.setdefault((series.figure, series.subject), {})[series.mode] = scaled
        if failures and not groups:
            groups["error", ""] = {}
        url = history_url(self.project.name, check, case, self.run_id, self.pool)
        plots = []
        for (figure, subject), by_mode in groups.items():
            modes = dict.fromkeys([*by_mode, *failures])
            lines = [Line(m, by_mode.get(m, {}), failures.get(m, set())) for m in modes]
            name, label, unit = _FIGURES[figure]
            caption = f"{name}, {subject}" if subject else name
            if figure == "error":
                caption = f"Error of {subject}" if subject else "Worst error"
                caption += " among its cases" if case == WHOLE_CHECK else ""
            picture = history_figure(self.stops, lines, label, unit)
            plots.append(Plot(case or check, figure, subject, caption, url, picture))
        return plots

    def overview(self) -> list[Plot]:
        """The error of the worst few checks, and the time of the first few benchmarks."""
        newest = next((stop.job_id for stop in reversed(self.stops) if stop.measured), None)
        if newest is None:
            return []
        timed = history.timed_cases(self.session, newest)
        checks = [c for c in history.measured_checks(self.session, newest) if c not in timed]
        cases = [(check, WHOLE_CHECK) for check in checks[:_OVERVIEW_PLOTS]]
        cases += list(timed.items())[:_OVERVIEW_PLOTS]
        if not checks:  # A benchmark's output is measured too.
            cases += [(check, WHOLE_CHECK) for check in list(timed)[:_OVERVIEW_PLOTS]]
        return [plot for check, case in cases for plot in self.case(check, case)[:1]]

    def blamed(self, wrong: Sequence[Result]) -> list[Plot]:
        """For the first wrong result of each check, the output that its reason names."""
        first: dict[str, Result] = {}
        for result in wrong:
            first.setdefault(result.check, result)
        chosen = []
        for result in list(first.values())[:_OVERVIEW_PLOTS]:
            plots = self.case(result.check, result.case)
            if set(result.losses) == {"memory"}:
                plots = [plot for plot in plots if plot.kind == "memory"]
            named = [plot for plot in plots if result.reason.startswith(f"{plot.subject}:")]
            named += [plot for plot in plots if plot.subject in result.faults]
            chosen += (named + plots)[:1]
        return chosen
