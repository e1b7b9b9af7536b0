"""Accepting a loss by a line in the config."""

import tomllib
from dataclasses import replace

import pytest

from support.reports import explored, failed, measured, recorded, report, timed
from ulpwatch.cli import exit_code
from ulpwatch.output.acceptance import lines_to_paste
from ulpwatch.project.config import ConfigError, load_config
from ulpwatch.verdict.acceptance import accept
from ulpwatch.verdict.compare import compare
from ulpwatch.verdict.judgement import judge

ODD = 'test_it[a: "b"\\\u202e]'
LOSSES = {
    "error": (measured(), measured(rms=1.4), measured(rms=9.0)),
    "test": (recorded(ODD), recorded(ODD, 1e-5), recorded(ODD, 1e-3)),
    "memory": (timed(mib=10), timed(mib=20), timed(mib=30)),
    "refusal": (explored(), explored("refused"), explored("wrong")),
    "wrong input": (explored(), explored("wrong"), failed()),
    "known failure": (
        recorded(ODD),
        recorded(ODD, status="known", faults=("exception",)),
        recorded(ODD, status="fail", faults=("exception",)),
    ),
}


def offered(before, after):
    text = lines_to_paste(compare(after, before).results)
    return dict.fromkeys(tomllib.loads(text).get("accepted", ()), "It is meant")


def judged(before, after, lines, on_baseline=None):
    return accept(compare(replace(after, acceptances=lines), before), on_baseline or {})


@pytest.mark.parametrize("results", LOSSES.values(), ids=LOSSES)
def test_the_offered_line_accepts_its_loss_but_no_greater_and_no_later_one(results):
    before, after, worse = (report(one, measured("steady")) for one in results)
    lines = offered(before, after)
    accepted = judged(before, after, lines)
    assert judge(accepted).accepted and exit_code(accepted) == 0
    assert accepted.results[0].accepted_why == "It is meant"
    assert not lines_to_paste(accepted.results)
    for refused in (judged(before, worse, lines), judged(before, after, lines, on_baseline=lines)):
        assert not judge(refused).accepted and exit_code(refused) == 1
    assert judge(judged(before, after, lines, dict.fromkeys(lines, "An older reason"))).accepted


def test_no_line_accepts_a_failing_result_a_broken_build_or_another_cases_wrong_answer():
    before = report(measured())
    assert offered(before, report(failed())) == {}
    lines = {f"norm: wrong ({part})": "So" for part in ("the call", "output")}
    lines["norm: error up to 1e+30x"] = "So"
    assert not judge(judged(before, report(failed()), lines)).accepted
    broken = replace(report(measured(rms=1.4)), errors=("a suite does not load",))
    assert not judge(judged(before, broken, lines)).accepted

    def cases(*outcomes):
        return report(*(explored(one, params={"n": n}) for n, one in enumerate(outcomes)))

    lines = offered(cases("right", "right"), cases("wrong", "right"))
    judgement = judge(judged(cases("right", "right"), cases("wrong", "wrong"), lines))
    assert not judgement.accepted and judgement.reason.startswith("norm[n=1]")


def test_a_loss_in_many_tests_takes_a_line_for_each_file():
    def tests(error):
        return report(*(recorded(f"test_{n}[{p}]", error) for n in range(30) for p in "ab"))

    lines = offered(tests(1e-7), tests(1e-5))
    assert list(lines) == ["tests/test_ops.py: error up to 150x"]
    assert judge(judged(tests(1e-7), tests(1e-5), lines)).accepted


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('"norm: error up to 3x" = ""', "needs a reason"),
        ('"norm" = "So"', "is not a loss"),
        ('"norm: error up to infx" = "So"', "is not a loss"),
        ("jobs = 2", "other keys must stand above"),
    ],
)
def test_a_line_needs_a_loss_and_a_reason(tmp_path, line, cause):
    (tmp_path / "ulpwatch.toml").write_text(f'pytest = "tests"\n[accepted]\n{line}\n')
    with pytest.raises(ConfigError, match=cause):
        load_config(tmp_path)
