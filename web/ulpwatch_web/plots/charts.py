"""A history as a Plotly figure, with one line per mode and pool. Pure: values in, JSON out.

The browser adds the theme's colours, by each trace's `meta`, and follows a point's `customdata`
when it is clicked. Plotly reads labels as HTML, so users' text is escaped.
"""

import html
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ulpwatch.names import PYTEST, is_test
from ulpwatch_service.history.markers import RegressionMarker
from ulpwatch_service.history.queries import History, Line
from ulpwatch_service.history.timeline import PlottedCommit
from ulpwatch_service.results.metric import Metric
from ulpwatch_service.results.series import TIMES
from ulpwatch_web.formats import FIGURE_FORMATS, mode_rank
from ulpwatch_web.plots.scale import Scale
from ulpwatch_web.plots.thinning import Dot, thin

Json = dict[str, Any]

# Modes often agree exactly. Open markers of different shapes and sizes all stay visible then.
_STYLES = (
    ("circle", 6),
    ("square-open", 10),
    ("diamond-open", 13),
    ("triangle-up-open", 14),
    ("triangle-down-open", 14),
    ("pentagon-open", 16),
    ("hexagon-open", 18),
)
#: Only these lines are dashed, and no mode has their colours.
_GUIDES = {"plain": ("muted", "dot"), "budget": ("text", "longdash")}
_MOST_LABELS = 5
_MARGIN = 0.12  # Above and below the ticks, for the rows of marks.
_MOST_MARKERS = 16  # So many fit side by side on a phone.


class _Spot(NamedTuple):
    """One drawn point, with its tooltip and its link."""

    x: float
    y: float | None
    hover: str = ""
    link: str = ""
    label: str = ""


class _Curve(NamedTuple):
    """One line of a chart."""

    name: str
    pool: str
    dots: list[Dot]
    style: Json


def history_chart(
    history: History, markers: Sequence[RegressionMarker], guides: bool = True, project: str = ""
) -> Json:
    """`guides` draws plain PyTorch's figure and the budget."""
    plotted, units = history.plotted, FIGURE_FORMATS[history.metric.figure]
    commits = list({commit.place: commit for commit in plotted}.values())
    at = {(commit.pool, commit.place): commit for commit in plotted}
    lines = sorted(history.lines, key=lambda line: (line.pool, mode_rank(line.mode)))
    curves = [*_curves(history.metric, plotted, lines, len(commits))]
    if guides:
        curves += _guides(history.metric, plotted, lines, len(commits))
    failing = _failing(plotted, lines)
    unbuilt = [commit for commit in plotted if not commit.measured]
    scale = Scale.fit(
        (y / units.per for curve in curves for _, y in curve.dots if y is not None),
        has_failures=bool(unbuilt) or any(line.failures - line.points.keys() for line in lines),
    )
    ticks = scale.ticks(units.tick)
    low, high = min(ticks) - _MARGIN, max(ticks) + _MARGIN

    def place(value: float | None) -> float:
        return scale.place(None if value is None else value / units.per)

    def sparse(spots: Sequence[tuple[PlottedCommit, float, str]]) -> list[_Spot]:
        kept = set(thin([(commit.place, y) for commit, y, _ in spots], len(commits)))
        return [_spot(commit, y, text) for commit, y, text in spots if (commit.place, y) in kept]

    traces = [_drawn(curve, at, place, units.say) for curve in curves]
    failures = [(commit, place(y), f"fails in {', '.join(modes)}") for commit, y, modes in failing]
    rug = [(commit, low, text) for commit, text in _new_bits(history)]
    upgrades = [_spot(s, high, s.upgrade)._replace(x=s.place - 0.5) for s in plotted if s.upgrade]
    high += _MARGIN if upgrades and markers else 0  # Each kind of mark has its own row.
    blamed = sorted((_place_of(marker, commits), marker) for marker in markers)
    groups = [_blame(x, group, high, project) for x, group in _overlapping(blamed, len(commits))]
    marks = (
        ("failing", "x-thin", "fail", sparse(failures)),
        (
            "not built",
            "hourglass",
            "muted",
            sparse([(s, place(None), "did not build or run") for s in unbuilt]),
        ),
        ("bits changed", "line-ns", "link", sparse(rug)),
        ("new environment", "diamond", "muted", upgrades),
        ("regression", "triangle-down", "fail", groups),
    )
    traces += [
        _trace(name, spots) | {"marker": {"symbol": symbol, "size": 11}, "meta": colour}
        for name, symbol, colour, spots in marks
        if spots
    ]
    labelled = range(len(commits) - 1, -1, -max(1, math.ceil(len(commits) / _MOST_LABELS)))
    axis_title = f"{units.unit or 'time'} (log scale)" if scale.logarithmic else units.unit
    layout = {
        "xaxis": {
            "range": [-0.5, len(commits) - 0.5],
            "tickvals": list(labelled),
            "ticktext": [commits[x].sha[:7] for x in labelled],
        },
        "yaxis": {
            "range": [low, high],
            "tickvals": list(ticks),
            "ticktext": list(ticks.values()),
            "title": {"text": axis_title, "standoff": 10},
        },
        "shapes": [_rule(s.x, "muted") for s in upgrades]
        + [_rule(x, "fail") for x in dict(blamed)],
    }
    return {"data": traces, "layout": layout, "runs": [commit.run_id for commit in commits]}


def _curves(
    metric: Metric, plotted: Sequence[PlottedCommit], lines: Sequence[Line], length: int
) -> Iterator[_Curve]:
    overlaid = len({line.pool for line in lines}) > 1
    is_time = metric.figure in TIMES
    sparse = {commit.job_id for commit in plotted if commit.partial or (is_time and commit.carried)}
    shrink = 1 if length <= 30 else 0.5 if length <= 120 else 0.25
    for index, line in enumerate(lines):
        slot = (index if overlaid or line.mode == PYTEST else mode_rank(line.mode)[0]) % len(
            _STYLES
        )
        symbol, size = _STYLES[slot]
        found = line.points
        dots: list[Dot] = [
            (commit.place, point.value if (point := found.get(commit.job_id)) else None)
            for commit in plotted
            if commit.pool == line.pool and (commit.job_id not in sparse or commit.job_id in found)
        ]
        style = {
            "mode": "lines+markers",
            "marker": {"symbol": symbol, "size": size * shrink},
            "line": {"width": 1.6},
            "meta": f"mode-{slot}",
        }
        name = f"{line.mode} on {line.pool}" if overlaid else line.mode
        yield _Curve(name, line.pool, thin(dots, length), style)


def _guides(
    metric: Metric, plotted: Sequence[PlottedCommit], lines: Sequence[Line], length: int
) -> Iterator[_Curve]:
    """One of each for a pool, from its first mode that has it."""
    pools = dict.fromkeys(line.pool for line in lines)
    budget = "tolerance of an element" if is_test(metric.check) else "budget"
    names = {"plain": "plain PyTorch", "budget": "limit" if metric.figure == "input" else budget}
    for pool in pools:
        for field, (colour, dash) in _GUIDES.items():
            values: dict[int, float] = {}
            for line in (line for line in lines if line.pool == pool):
                for job in line.points.keys() - values.keys():
                    if (value := getattr(line.points[job], field)) is not None:
                        values[job] = value
            dots: list[Dot] = [(s.place, values[s.job_id]) for s in plotted if s.job_id in values]
            style = {
                "mode": "lines" if len(dots) > 1 else "markers",
                "marker": {"symbol": "line-ew", "size": 24},
                "line": {"dash": dash, "width": 1.2},
                "meta": colour,
            }
            if dots:
                label = f"{names[field]} on {pool}" if len(pools) > 1 else names[field]
                yield _Curve(label, pool, thin(dots, length), style)


def _failing(
    plotted: Sequence[PlottedCommit], lines: Sequence[Line]
) -> list[tuple[PlottedCommit, float | None, list[str]]]:
    """Where results fail, each place with its modes. A crash has no value."""
    modes: dict[tuple[PlottedCommit, float | None], list[str]] = {}
    lines = [line for line in lines if line.failures]
    for commit in plotted if lines else ():
        for line in lines:
            if commit.job_id in line.failures:
                point = line.points.get(commit.job_id)
                modes.setdefault((commit, point.value if point else None), []).append(line.mode)
    return [(commit, value, names) for (commit, value), names in modes.items()]


def _new_bits(history: History) -> Iterator[tuple[PlottedCommit, str]]:
    """The change may be an earlier commit's, if that did not run every case that is plotted."""
    points = [(job, point) for line in history.lines for job, point in line.points.items()]
    measured, changed = {job for job, _ in points}, {job for job, point in points if point.changed}
    last: dict[str, PlottedCommit] = {}
    for commit in (commit for commit in history.plotted if commit.job_id in measured):
        if commit.job_id in changed:
            before = last.get(commit.pool)
            since = f" since {before.sha[:8]}" if before and commit.depth - before.depth > 1 else ""
            yield commit, f"the bits changed{since}"
        if history.metric.case or not commit.partial:
            last[commit.pool] = commit


def _drawn(
    curve: _Curve,
    at: dict[tuple[str, int], PlottedCommit],
    place: Callable[[float], float],
    say: Callable[[float], str],
) -> Json:
    spots = [
        _Spot(x, None)
        if y is None
        else _spot(at[curve.pool, x], place(y), f"{curve.name}: {say(y)}")
        for x, y in curve.dots
    ]
    return _trace(curve.name, spots) | curve.style


def _spot(commit: PlottedCommit, y: float, text: str) -> _Spot:
    hover = f"<b>{_escape(text)}</b><br>{commit.sha[:8]} {_escape(commit.subject[:60])}"
    return _Spot(commit.place, y, hover, f"/runs/{commit.run_id}?pool={commit.pool}")


def _place_of(marker: RegressionMarker, commits: Sequence[PlottedCommit]) -> float:
    """A commit that is not plotted has no place, so its mark stands between two."""
    own = (commit for commit in commits if commit.job_id == marker.job_id)
    after = next(own, None) or next(commit for commit in commits if commit.depth >= marker.depth)
    return after.place - 0.5 * (after.depth > marker.depth)


def _overlapping(
    placed: Sequence[tuple[float, RegressionMarker]], length: int
) -> list[tuple[float, list[RegressionMarker]]]:
    """Gathers the markers that would hide each other, at the place of the first."""
    groups: list[tuple[float, list[RegressionMarker]]] = []
    for x, marker in placed:
        if not groups or x - groups[-1][0] >= length / _MOST_MARKERS:
            groups.append((x, []))
        groups[-1][1].append(marker)
    return groups


def _blame(x: float, group: Sequence[RegressionMarker], y: float, project: str) -> _Spot:
    """A mark that stands for several regressions shows their number, and leads to a list."""
    hover = "<br>".join(
        f"<b>Regression {marker.regression_id}, {marker.state}</b><br>{_escape(marker.reason[:90])}"
        for marker in group[:_MOST_LABELS]
    )
    ids = ",".join(str(marker.regression_id) for marker in group)
    if len(group) == 1:
        return _Spot(x, y, hover, f"/regressions/{ids}")
    return _Spot(x, y, hover, f"/projects/{project}/regressions?ids={ids}", str(len(group)))


def _trace(name: str, spots: Sequence[_Spot]) -> Json:
    trace = {
        "type": "scatter",
        "mode": "markers",
        "name": _escape(name),
        "x": [spot.x for spot in spots],
        "y": [spot.y for spot in spots],
        "hovertext": [spot.hover for spot in spots],
        "customdata": [spot.link for spot in spots],
        "hoverinfo": "text",
        "cliponaxis": False,
    }
    if any(labels := [spot.label for spot in spots]):
        trace |= {"mode": "markers+text", "text": labels, "textposition": "top center"}
    return trace


def _rule(x: float, colour: str) -> Json:
    place = {"x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    return place | {"type": "line", "name": colour}


def _escape(text: str) -> str:
    return html.escape(text, quote=False)
