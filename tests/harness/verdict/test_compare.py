from dataclasses import replace

import pytest

from ulpwatch.report import METHOD, Output, Report, Result
from ulpwatch.verdict.compare import compare
from ulpwatch.verdict.judgement import judge


def result(status="pass", *, name="op", faults=(), dtype="float32", stress=None, **figures):
    figures = {"rms": 0.5, "max": 2.0, "peak": 1.0} | figures
    output = Output(name="output", dtype=dtype, digest=repr(figures), **figures)
    return Result(
        check=name,
        mode="eager",
        status=status,
        faults=faults,
        outputs=(output,),
        probes={"layout": "pass"},
        stress=stress or {},
        method=METHOD,
    )


def report(*results, errors=()):
    return Report(results=results, errors=errors)


def change(old, new):
    return compare(report(new), report(old)).results[0].change


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {}, "same"),
        ({"rms": 0.5}, {"rms": 1.9}, "changed"),
        ({"rms": 0.5}, {"rms": 2.1}, "regressed"),
        ({"rms": 2.1}, {"rms": 0.5}, "improved"),
        ({"rms": 10}, {"rms": 14}, "changed"),
        ({"rms": 3, "rms_noise": 0.5}, {"rms": 5, "rms_noise": 1}, "changed"),
        ({"rms": 3, "rms_noise": 0.1}, {"rms": 5, "rms_noise": 0.1}, "regressed"),
        ({"rms": 0.0}, {"rms": 3}, "regressed"),
        ({"rms": 0.29, "dtype": "bfloat16"}, {"rms": 0.45, "dtype": "bfloat16"}, "regressed"),
        ({"dtype": "float16"}, {"bias": -0.3, "dtype": "float16"}, "regressed"),
        ({}, {"max": 200}, "regressed"),
        ({"max": 500}, {"max": 20000}, "changed"),
        ({"max": 500}, {"max": 20000, "peak": 40}, "regressed"),
        ({"stress": {"x × 128": 1}}, {"stress": {"x × 128": 5000}}, "regressed"),
        ({"stress": {"x × 128": 900}}, {"stress": {"x × 128": 5000}}, "same"),
    ],
)
def test_when_figures_have_moved(old, new, expected):
    assert change(result(**old), result(**new)) == expected


def test_small_steps_cannot_creep_past():
    baseline, changes = report(result(rms=3)), []
    for step in range(1, 7):
        baseline = compare(report(result(rms=3 * 1.2**step)), baseline)
        changes.append(baseline.results[0].change)
    assert changes == ["changed", "changed", "regressed"] * 2
    assert "over several commits, error rose from 5.18 to 8.96" in baseline.results[0].reason


@pytest.mark.parametrize(
    ("old", "new", "wrong"),
    [
        (result(), result("crash"), True),
        (result(), result("unsupported"), True),
        (result(), result("known", faults=("output",)), True),
        (result("known", faults=("output",)), result("fail", faults=("output",)), False),
        (result("unsupported"), result("fail"), True),
        (result("fail", faults=("output",)), result("fail", faults=("output",)), False),
        (result("fail", faults=("output",)), result("fail", faults=("output", "layout")), True),
        (result("fail", faults=("output",)), result("crash", faults=("crash",)), True),
    ],
)
def test_only_what_is_newly_wrong_fails_a_run(old, new, wrong):
    fine = result(name="fine")
    assert judge(compare(report(new, fine), report(old, fine))).passed != wrong


def test_with_no_baseline_every_failure_is_new():
    assert not judge(compare(report(result("fail"), result(name="fine")), None)).passed


@pytest.mark.parametrize("status", ["fail", "known", "unsupported"])
def test_a_run_in_which_nothing_passed_never_passes(status):
    same = report(result(status))
    assert not judge(compare(same, same)).passed


def test_a_suite_that_did_not_import_is_not_called_removed():
    compared = compare(report(result(), errors=("b.py does not import",)), report(result(name="b")))
    assert [r.change for r in compared.results] == ["new"]
    assert judge(compared).reason == "b.py does not import"


def test_a_removed_case_is_reported_once():
    first = compare(report(result()), report(result(), result(name="gone")))
    assert [r.change for r in first.results] == ["same", "removed"]
    assert [r.change for r in compare(report(result()), first).results] == ["same"]


def test_a_renamed_argument_keeps_its_history():
    renamed = result(rms=9)
    renamed = replace(renamed, outputs=(replace(renamed.outputs[0], name="other"),))
    assert change(result(), renamed) == "regressed"


def test_a_new_known_mark_is_shown():
    old, new = (result(status, faults=("output",)) for status in ("fail", "known"))
    [marked] = compare(report(new), report(old)).results
    assert (marked.notes, marked.gaps) == (("newly marked as a known failure",), ("loosened",))
