import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ulpwatch.report import INFINITE_ERROR
from ulpwatch_service.history import Stop
from ulpwatch_web import formats
from ulpwatch_web.figures import Line, history_figure
from ulpwatch_web.scale import Scale


def stop(job, subject="Subject", measured=True):
    return Stop(job, job, f"{job:040}", subject, measured, upgrade="")


@given(st.lists(st.floats(0, INFINITE_ERROR), min_size=1))
@example([1e26, 3e29])
@example([9.9e29])
def test_every_value_lies_in_order_between_the_ticks(values):
    scale = Scale.fit(values, has_failures=True)
    places = [scale.place(value) for value in sorted(values)]
    ticks = scale.ticks(formats.number)
    assert places == sorted(places)
    assert min(ticks) - 1e-9 <= places[0] and places[-1] < scale.place(None) == max(ticks)
    assert len(set(ticks.values())) == len(ticks) <= 10


def test_zero_infinity_and_failures_get_rows_of_their_own():
    stops = [stop(job) for job in range(5)] + [stop(5, measured=False)]
    line = Line("eager", {0: 0.0, 1: 0.1, 2: 1000.0, 3: INFINITE_ERROR}, failures={3, 4})
    figure = history_figure(stops, [line], formats.number, "ULP")
    axis = figure["layout"]["yaxis"]
    label = dict(zip(axis["tickvals"], axis["ticktext"], strict=True))
    assert {trace["name"]: [label.get(y) for y in trace["y"]] for trace in figure["data"]} == {
        "eager": ["0", "0.1", "1,000", "∞", None, None],
        "failing": ["∞", "failed"],
        "not built": ["failed"],
    }


def test_a_subject_is_no_markup_in_a_hover_label():
    stops = [stop(1, '<a href="/x">link</a>')]
    figure = history_figure(stops, [Line("eager", {1: 0.5}, set())], formats.number, "ULP")
    assert figure["data"][0]["hovertext"][0].endswith('&lt;a href="/x"&gt;link&lt;/a&gt;')


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0"), (2.5e-8, "25 ns"), (9.999e-4, "1 ms"), (0.01234, "12.3 ms"), (179.9, "2 min 59 s")],
)
def test_durations(seconds, text):
    assert formats.duration(seconds) == text
