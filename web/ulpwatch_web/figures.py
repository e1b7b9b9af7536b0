"""A history as a Plotly figure, with one line per mode. Pure: values in, JSON out.

The browser adds the theme's colours. Plotly reads labels as HTML, so users' text is escaped.
"""

import html
import math
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from ulpwatch.modes import MODES
from ulpwatch_service.history import Stop
from ulpwatch_web.scale import Scale

Json = dict[str, Any]

# Modes often agree exactly. Open markers of different shapes and sizes all stay visible then.
_STYLES = (
    ("circle", 6, "solid"),
    ("square-open", 10, "dash"),
    ("diamond-open", 13, "dot"),
    ("triangle-up-open", 14, "dashdot"),
    ("triangle-down-open", 14, "longdash"),
    ("pentagon-open", 16, "longdashdot"),
    ("hexagon-open", 18, "dot"),
)
_MOST_LABELS = 6


@dataclass(frozen=True)
class Line:
    """One mode. Both collections are keyed by job."""

    mode: str
    values: Mapping[int, float]
    failures: Set[int]


def history_figure(
    stops: Sequence[Stop], lines: Sequence[Line], label: Callable[[float], str], unit: str
) -> Json:
    lines = sorted(lines, key=lambda line: _slot(line.mode))
    unmeasured = [x for x, stop in enumerate(stops) if not stop.measured]
    scale = Scale.fit(
        (value for line in lines for value in line.values.values()),
        has_failures=bool(unmeasured) or any(line.failures - line.values.keys() for line in lines),
    )
    traces = [_line(stops, line, scale, lambda value: f"{label(value)} {unit}") for line in lines]
    traces += _failures(stops, lines, scale)
    if unmeasured:
        points = [(x, scale.place(None), "did not build or run") for x in unmeasured]
        style = {"marker": {"symbol": "hourglass", "size": 10}, "meta": "muted"}
        traces.append(_trace("not built", stops, points) | style)
    ticks = scale.ticks(label)
    labelled = range(len(stops) - 1, -1, -max(1, math.ceil(len(stops) / _MOST_LABELS)))
    upgrades = [(x, stop.upgrade) for x, stop in enumerate(stops) if stop.upgrade]
    layout = {
        "xaxis": {
            "range": [-0.5, len(stops) - 0.5],
            "tickvals": list(labelled),
            "ticktext": [stops[x].sha[:7] for x in labelled],
        },
        "yaxis": {
            "range": [min(ticks) - 0.08, max(ticks) + 0.08],
            "tickvals": list(ticks),
            "ticktext": list(ticks.values()),
            "title": {"text": f"{unit} (log scale)" if scale.logarithmic else unit, "standoff": 10},
        },
        "shapes": [_rule(x - 0.5) for x, _ in upgrades],
        "annotations": [_upgrade_note(x - 0.5, text) for x, text in upgrades],
    }
    return {"data": traces, "layout": layout, "runs": [stop.run_id for stop in stops]}


def _line(stops: Sequence[Stop], line: Line, scale: Scale, say: Callable[[float], str]) -> Json:
    values = [line.values.get(stop.job_id) for stop in stops]
    points = [
        (x, None, "") if value is None else (x, scale.place(value), f"{line.mode}: {say(value)}")
        for x, value in enumerate(values)
    ]
    symbol, size, dash = _STYLES[_slot(line.mode) % len(_STYLES)]
    return _trace(line.mode, stops, points) | {
        "mode": "lines+markers",
        "marker": {"symbol": symbol, "size": size if len(stops) <= 40 else size / 2},
        "line": {"dash": dash, "width": 1.6},
        "meta": f"mode-{_slot(line.mode) % len(_STYLES)}",
    }


def _failures(stops: Sequence[Stop], lines: Sequence[Line], scale: Scale) -> list[Json]:
    modes: dict[tuple[int, float], list[str]] = {}
    for x, stop in enumerate(stops):
        for line in lines:
            if stop.job_id in line.failures:
                spot = (x, scale.place(line.values.get(stop.job_id)))
                modes.setdefault(spot, []).append(line.mode)
    points = [(x, y, f"fails in {', '.join(names)}") for (x, y), names in modes.items()]
    style = {"marker": {"symbol": "x-thin", "size": 13}, "meta": "fail"}
    return [_trace("failing", stops, points) | style] if points else []


def _trace(
    name: str, stops: Sequence[Stop], points: Sequence[tuple[int, float | None, str]]
) -> Json:
    return {
        "type": "scatter",
        "mode": "markers",
        "name": _escape(name),
        "x": [x for x, _, _ in points],
        "y": [y for _, y, _ in points],
        "hovertext": [_hover(stops[x], text) for x, _, text in points],
        "hoverinfo": "text",
        "cliponaxis": False,
    }


def _hover(stop: Stop, text: str) -> str:
    return f"<b>{_escape(text)}</b><br>{stop.sha[:8]} {_escape(stop.subject[:60])}" if text else ""


def _rule(x: float) -> Json:
    line = {"dash": "dot", "width": 1, "color": "gray"}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def _upgrade_note(x: float, change: str) -> Json:
    place = {"x": x, "yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False}
    return place | {"text": "new environment", "hovertext": _escape(change)}


def _slot(mode: str) -> int:
    return MODES.index(mode) if mode in MODES else len(MODES)


def _escape(text: str) -> str:
    return html.escape(text, quote=False)
