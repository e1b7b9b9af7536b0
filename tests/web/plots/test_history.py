import csv
import io
from dataclasses import replace

import pytest
from sqlalchemy import select

from support.reports import BROKEN_BUILD, crashed, detailed, measured, report, timed
from ulpwatch.report import Timing
from ulpwatch_migrations.versions.v0014_caveats import _drop_known_failures
from ulpwatch_service.api.routes.history import HistoryPoint
from ulpwatch_service.db.tables.results import Series, SeriesPoint

pytestmark = pytest.mark.only_on("postgresql")

HISTORY = "/projects/demo/history?check=norm"


def traces(figure):
    return {trace["name"]: trace for trace in figure["data"]}


def test_the_first_run_gives_plots_of_error_and_time_with_a_line_per_mode(site):
    modes = ["eager", "compile", "export"]
    run = site.judge(report(*(make(mode=mode) for make in (measured, timed) for mode in modes)))
    for path in ("/projects/demo", run["url"]):
        error, time = site.figures(path)
        assert list(traces(error)) == modes
        assert "0.29 ULP" in error["data"][0]["hovertext"][0]
        assert "1 ms" in time["data"][2]["hovertext"][0]
    assert list(traces(site.figures(HISTORY + "&mode=export")[0])) == ["export"]


def test_a_history_follows_the_commits_and_not_the_order_of_posting(site):
    first, second = site.repo.commit(), site.repo.commit()
    newer, older = site.judge(report(), second)["id"], site.judge(report(), first)["id"]
    site.repo.branch("topic", first)
    branch = site.judge(report())
    site.repo.switch("main")
    broken = site.judge(BROKEN_BUILD)["id"]
    assert site.figures("/projects/demo")[0]["runs"] == [older, newer, broken]
    assert site.figures(branch["url"])[0]["runs"] == [older, branch["id"]]
    assert site.figures(HISTORY + "&commits=2")[0]["runs"] == [newer, broken]
    assert site.figures(HISTORY + f"&commits=1&run={newer}")[0]["runs"] == [newer]


def test_a_project_whose_only_results_are_on_a_branch_has_plots(site):
    site.repo.branch("adopt-ulpwatch")
    run = site.judge(report())
    site.answer(BROKEN_BUILD)
    assert site.figures("/projects/demo")[0]["runs"][-1] == run["id"]


def test_guides_regressions_changed_bits_and_upgrades_are_marked(site):
    for rms in (0.29, 0.29, 0.3, 0.9):
        site.judge(report(detailed(rms=rms), measured("other")))
    site.judge(report(detailed(rms=0.9), torch="2.14.0"))
    site.answer(report(detailed(rms=0.9), torch="2.14.0"))
    error, bias = map(traces, site.figures(HISTORY))
    assert "budget: 1.2 ULP" in error["budget"]["hovertext"][0]
    assert "0.31 ULP" in error["plain PyTorch"]["hovertext"][0]
    assert "−0.09 ULP" in bias["eager"]["hovertext"][3]
    assert (error["regression"]["x"], error["regression"]["customdata"]) == (
        [3],
        ["/regressions/1"],
    )
    assert error["bits changed"]["x"] == [2, 3]
    assert error["new environment"]["x"] == [3.5]  # Between commit 3's two runs.
    assert "torch 2.13.0 → 2.14.0" in error["new environment"]["hovertext"][0]
    assert "budget" not in traces(site.figures(HISTORY + "&guides=off")[0])
    assert "regression" not in traces(site.figures("/projects/demo/history?check=other")[0])


def test_a_benchmark_has_time_bandwidth_memory_and_compile_time(site):
    timings = {"forward": Timing((1e-3,), 1e-3, 2**21, 4e-3, 8e9)}
    site.judge(report(replace(timed("norm", compile_seconds=2.0), timings=timings)))
    assert [
        [trace["hovertext"][0].partition("</b>")[0].partition(": ")[2] for trace in figure["data"]]
        for figure in site.figures(HISTORY)
    ] == [["1 ms", "4 ms"], ["8 GB/s", "2 GB/s"], ["2 MiB"], ["2 s"], ["0.29 ULP"], ["0 ULP"]]


def test_a_case_that_only_ever_crashed_is_drawn_as_failing(site):
    site.judge(report(crashed()))
    [figure] = site.figures(HISTORY)
    assert "fails in eager" in traces(figure)["failing"]["hovertext"][0]


def test_the_migration_takes_only_known_failures_off_a_whole_check(site):
    for status in ("fail", "known"):
        site.judge(report(measured(), measured(status=status, params={"n": 1})))
    with site.database.write() as session:
        series = session.scalar(select(Series.id).filter_by(case_name="", figure="failure"))
        session.add(SeriesPoint(series_id=series, job_id=2, value=1.0, changed=False))
        session.flush()
        _drop_known_failures(session.connection())
    assert traces(site.figures(HISTORY)[0])["failing"]["x"] == [0]


def test_the_points_download_as_json_and_as_csv_that_holds_no_formula(site):
    subject = '=HYPERLINK("x"), again'
    first = site.judge(report(detailed(params={"a": '"\n'})), site.repo.commit(subject))
    site.judge(report(crashed(params={"a": '"\n'})))
    query = {"check": "norm", "case": 'norm[a="\n]'}
    good, bad = site.get("/projects/demo/history", **query)["items"]
    assert good.items() >= {"commit": first["commit"], "subject": subject, "budget": 1.2}.items()
    assert [(point["values"], point["failing"]) for point in (good, bad)] == [
        ({"eager": 0.29}, []),
        ({}, ["eager"]),
    ]
    assert HistoryPoint(**good).model_dump() == good
    download = site.http.get("/api/v1/projects/demo/history.csv", params=query)
    assert download.headers["content-disposition"].endswith('="norm-a-error-output.csv"')
    rows = list(csv.DictReader(io.StringIO(download.text)))
    assert [(row["subject"], row["eager"]) for row in rows] == [
        (f"'{subject}", "0.29"),
        (bad["subject"], ""),
    ]
    wrong = site.http.get("/api/v1/projects/demo/history", params=query | {"figure": "time"})
    assert "no history of time; it has error output" in wrong.json()["detail"]
