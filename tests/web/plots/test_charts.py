import math
from datetime import UTC, datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ulpwatch.output.text import duration, number
from ulpwatch.report import INFINITE_ERROR, Detail
from ulpwatch_service.history.markers import RegressionMarker
from ulpwatch_service.history.queries import History, Line, Point
from ulpwatch_service.history.timeline import PlottedCommit
from ulpwatch_service.results.metric import Metric
from ulpwatch_web.plots.charts import history_chart
from ulpwatch_web.plots.scale import Scale
from ulpwatch_web.plots.thinning import BUCKETS
from ulpwatch_web.results.error_maps import SHADES, histogram, shaded_maps

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def commit(job, subject="Subject", measured=True):
    return PlottedCommit(
        job, 2 * job, True, "cpu", job, job, f"{job:040}", subject, NOON, measured, ""
    )


def draw(plotted, values, failures=(), figure="error", markers=()):
    line = Line("cpu", "eager", {job: Point(v) for job, v in values.items()}, set(failures))
    return history_chart(History(Metric("norm", "", figure, ""), plotted, [line]), markers)


def rows(figure):
    """The tick at which each point of each trace stands."""
    axis = figure["layout"]["yaxis"]
    label = dict(zip(axis["tickvals"], axis["ticktext"], strict=True))
    return {trace["name"]: [label.get(y) for y in trace["y"]] for trace in figure["data"]}


@settings(derandomize=True)
@given(st.lists(st.floats(-INFINITE_ERROR, INFINITE_ERROR), min_size=1), st.booleans())
@example([1e26, 3e29], False)
@example([9.9e29], False)
def test_every_value_lies_in_order_between_the_ticks(values, signed):
    values = values if signed else [abs(value) for value in values]
    scale = Scale.fit(values, has_failures=True)
    places = [scale.place(value) for value in sorted(values)]
    ticks = scale.ticks(number)
    assert places == sorted(places)
    assert min(ticks) - 1e-9 <= places[0] and places[-1] < scale.place(None) == max(ticks)
    assert len(set(ticks.values())) == len(ticks) <= 12


def test_zero_infinity_and_failures_get_rows_of_their_own():
    plotted = [commit(job) for job in range(5)] + [commit(5, measured=False)]
    assert rows(draw(plotted, {0: 0.0, 1: 0.1, 2: 1000.0, 3: INFINITE_ERROR}, {3, 4})) == {
        "eager": ["0", "0.1", "1,000", "∞", None, None],
        "failing": ["∞", "failed"],
        "not built": ["failed"],
    }


def test_a_bias_keeps_its_sign():
    values = dict(enumerate([-0.5, 0.0, 1.0, -INFINITE_ERROR]))
    figure = draw([commit(job) for job in values], values, figure="bias")
    assert rows(figure) == {"eager": ["−0.5", "0", "1", "−∞"]}


@pytest.mark.parametrize("at", [0, 1, 1234, 2499])
def test_a_long_history_is_thinned_and_keeps_a_spike_a_dip_a_gap_and_a_lone_failure(at):
    values = {job: 1 + math.sin(job) / 10 for job in range(2500)} | {at: 9.0, 700: 0.1}
    del values[1800]
    figure = draw([commit(job) for job in range(2500)], values, {*range(100, 600), 1800})
    line, failing = figure["data"]
    kept = dict(zip(line["x"], line["y"], strict=True))
    assert len(kept) <= 2 * BUCKETS + 3 and len(failing["x"]) < 100
    assert (kept.pop(1800), max(kept, key=kept.get), min(kept, key=kept.get)) == (None, at, 700)
    assert 1800 in failing["x"]


def test_a_culprit_that_only_a_bisection_ran_is_marked_between_its_neighbours():
    markers = [RegressionMarker(7, 3, "open", "<i>"), RegressionMarker(8, 4, "fixed", "")]
    marks = draw([commit(job) for job in range(3)], {0: 1.0}, markers=markers)["data"][-1]
    assert (marks["x"], marks["customdata"]) == ([1.5, 2], ["/regressions/7", "/regressions/8"])
    assert marks["hovertext"][0].endswith("&lt;i&gt;")


def test_markers_that_would_hide_each_other_become_one_that_leads_to_them_all():
    markers = [RegressionMarker(id, depth, "open", "") for id, depth in enumerate((20, 22, 20, 90))]
    plotted = [commit(job) for job in range(60)]
    plotted[45] = plotted[45]._replace(upgrade="torch 2.14")
    history = History(Metric("norm", "", "error", ""), plotted, [])
    *_, upgrades, marks = history_chart(history, markers, project="demo")["data"]
    assert (marks["x"], marks["text"]) == ([10, 45], ["3", ""])
    assert marks["customdata"] == ["/projects/demo/regressions?ids=0,2,1", "/regressions/3"]
    assert marks["y"][1] > upgrades["y"][0]


def test_a_subject_is_no_markup_in_a_hover_label():
    figure = draw([commit(0, '<a href="/x">link</a>')], {0: 0.5})
    assert figure["data"][0]["hovertext"][0].endswith('&lt;a href="/x"&gt;link&lt;/a&gt;')


def test_before_and_after_share_their_scales():
    before = Detail((2,), (0,), "", "", (0, 99, 0, 0), ((0.4, 0.5),))
    after = Detail((2,), (1,), "", "", (0, 9, 0, 1), ((0.4, 64.0, INFINITE_ERROR),))
    assert [
        (label, [round(bar.length, 2) for bar in bars])
        for label, bars in histogram([before, after])
    ] == [("≤ 0.25", [1, 0.5]), ("≤ 0.5", [0, 0]), ("≤ 1", [0, 0.15])]
    shades = [[shade for _, shade in side[0]] for side in shaded_maps([before, after])]
    assert shades == [[0, 0], [0, SHADES, SHADES]]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0"), (2.5e-8, "25 ns"), (9.999e-4, "1 ms"), (0.01234, "12.3 ms"), (179.9, "2 min 59 s")],
)
def test_durations(seconds, text):
    assert duration(seconds) == text
