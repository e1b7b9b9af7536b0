"""What the server makes of a project's own pytest tests."""

import json

import pytest

from support.reports import recorded, report
from ulpwatch.report import Timing

pytestmark = pytest.mark.only_on("postgresql")

ODD = "test_b[<i>&'x']"


def commit(error, seconds=1.0):
    return report(
        recorded("test_a", error),
        recorded(ODD, error, "tests/test_more.py"),
        recorded("test_unmoved"),
        recorded("test_shape", None),
        recorded("test_speed", None, timings={"benchmark": Timing((seconds,), seconds)}),
    )


def test_one_loss_in_many_tests_is_one_regression_that_is_bisected_and_plotted(site):
    history = {site.repo.commit(): commit(error) for error in (1e-7, 1e-7, 1e-4, 1e-4)}
    shas = list(history)
    good, bad = (site.judge(history[sha], sha) for sha in (shas[0], shas[-1]))
    assert good["reason"] == "5 of 5 results passed; 1 not watched (no error recorded)"
    while lease := site.claim():
        wanted = lease.assignment.selection
        assert len(wanted) == 2
        site.answer(
            report(*(r for r in history[lease.source.sha].results if r.key in wanted)), lease
        )
    [regression] = site.regressions()
    assert (regression["kind"], regression["culprit"]) == ("accuracy", shas[2])
    assert regression["checks"] == ["tests/test_more.py", "tests/test_ops.py"]

    page = site.http.get(f"/regressions/{regression['id']}").text
    assert "error rose from 1e-07 to 0.0001 (rms), and the largest is 0.0002" in page
    assert "<i>" not in page
    [plot] = site.figures(f"/regressions/{regression['id']}")
    assert "tolerance of an element: 83,900 ULP" in json.dumps(plot)
    assert "pytest: 839 ULP" in json.dumps(plot)
    assert "1 not watched" in site.http.get(bad["url"]).text
    assert "Bias" not in site.http.get("/projects/demo/history?check=tests/test_ops.py").text
    itself = {"base": shas[0], "head": shas[0]}
    assert site.get("/projects/demo/comparison", **itself)["reason"] == good["reason"]


def test_times_are_plotted_and_never_sent_to_paired_timing(site):
    site.rematcher = None
    verdicts = {site.judge(commit(1e-7, seconds))["verdict"] for seconds in [1.0] * 5 + [3.0] * 5}
    assert (verdicts, site.claim()) == ({"pass"}, None)
    [plot] = site.figures("/projects/demo/history?check=tests/test_ops.py&figure=time")
    assert json.dumps(plot).count("pytest: 3 s") == 5
