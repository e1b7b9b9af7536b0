"""What is open on the default branch, and what the badge and the pages make of it."""

import csv
from dataclasses import replace

import pytest

from support.histories import blamed, drain, push
from support.machine import Machine
from support.reports import BROKEN_BUILD, crashed, detailed, failed, measured, report
from ulpwatch.report import Figures
from ulpwatch_service.posting.polling import poll
from ulpwatch_service.projects.registry import find_project
from ulpwatch_service.regressions.rule import allowance
from ulpwatch_service.regressions.settling import settle_all

pytestmark = pytest.mark.only_on("sqlite")

GOOD, WORSE, FAILING = report(measured()), report(measured(rms=0.9)), report(failed())


def badge(site):
    return site.http.get("/projects/demo/badge.svg").text


def states(site):
    return [(r["id"], r["kind"], r["state"], r["culprit"]) for r in reversed(site.regressions())]


def decide(site, state, id=1):
    body = {"state": state, "by": "dev", "why": "So be it"}
    site.http.patch(f"/api/v1/regressions/{id}", json=body).raise_for_status()


def amend(site, report):
    site.repo.git("reset", "--quiet", "--hard", "HEAD^")
    return site.judge(report)["commit"]


def test_a_failing_branch_that_is_fast_forwarded_is_found_by_polling(site):
    site.judge(GOOD)
    site.repo.branch("topic")
    culprit = site.judge(FAILING)["commit"]
    site.judge(FAILING)
    assert (states(site), "passing" in badge(site)) == ([], True)
    site.repo.git("branch", "--force", "main", "topic")
    with site.database.read() as session:
        poll(site.database, site.mirrors, find_project(session, "demo"))
    assert (states(site), site.claim()) == ([(1, "failure", "open", culprit)], None)
    assert "1 regression" in badge(site)

    decide(site, "acknowledged")
    front = site.http.get("/").text
    assert "1 acknowledged regression" in front and "No open regression" not in front
    assert "1 regression" in badge(site)
    decide(site, "accepted")
    assert "passing" in badge(site)


def test_what_has_failed_from_the_start_is_not_green(site):
    site.judge(FAILING)
    assert site.judge(report(failed(), measured("other")))["verdict"] == "pass"
    assert "failing" in badge(site) and "1 failing result" in site.http.get("/").text


def test_a_crash_does_not_hide_a_loss_of_accuracy(site):
    runs = [site.judge(one) for one in (GOOD, report(crashed()), report(crashed()), WORSE)]
    assert runs[3]["verdict"] == "fail"
    assert "from 0.29 to 0.9" in runs[3]["reason"] and "since it last passed" in runs[3]["reason"]
    shas = [run["commit"] for run in runs]
    assert blamed(site, shas) == [(0, 1, "failure", "norm"), (0, 3, "accuracy", "norm")]
    assert [state for _, _, state, _ in states(site)] == ["fixed", "open"]


def test_another_default_branch_or_address_has_its_own_standing(site, tmp_path):
    good = site.judge(GOOD)["commit"]
    culprit = site.judge(FAILING)["commit"]
    site.repo.branch("stable", good)
    tip = site.repo.commit()

    def change(**body):
        site.http.patch("/api/v1/projects/demo", json=body).raise_for_status()

    change(default_branch="stable")
    assert "regression" not in badge(site) and culprit[:8] not in site.http.get("/").text
    assert (site.answer(GOOD), "passing" in badge(site)) == (tip, True)
    change(default_branch="main")
    assert states(site) == [(1, "failure", "open", culprit)]
    other = type(site.repo)(tmp_path / "other")
    other.commit("Unrelated")
    change(url=str(other.path))
    assert "no results" in badge(site) and states(site)[0][2] == "fixed"


def test_an_amended_fault_keeps_its_one_regression(site):
    site.judge(GOOD)
    site.judge(WORSE)
    decide(site, "acknowledged")
    amend(site, WORSE)
    culprit = amend(site, WORSE)
    assert states(site) == [(1, "accuracy", "acknowledged", culprit)]
    assert len(site.regressions()[0]["changes"]) == 1
    decide(site, "accepted")
    culprit = amend(site, WORSE)
    assert states(site) == [(1, "accuracy", "accepted", culprit)]
    culprit = amend(site, report(measured(rms=6)))
    assert states(site) == [(1, "accuracy", "open", culprit)]


def test_a_force_push_in_the_middle_of_a_bisection_moves_it(site):
    shas, history = push(site, GOOD, GOOD, WORSE, WORSE, WORSE)
    site.repo.git("reset", "--quiet", "--hard", shas[0])
    rebased = {site.repo.commit(): one for one in (GOOD, GOOD, WORSE, WORSE)}
    site.judge(WORSE, list(rebased)[-1])
    drain(site, history | rebased)
    assert states(site) == [(1, "accuracy", "open", list(rebased)[2])]


def test_a_fix_that_is_force_pushed_away_reopens_its_regression(site):
    site.judge(GOOD)
    culprit = site.judge(WORSE)["commit"]
    site.judge(GOOD)
    amend(site, WORSE)
    assert states(site) == [(1, "accuracy", "open", culprit)]


def test_a_culprit_in_the_middle_of_a_push_has_its_point_and_can_be_compared(site):
    def commit(rms):
        return report(measured(rms=rms), measured(rms=0.3, params={"n": 2}), measured("other"))

    shas, history = push(site, *[commit(0.29)] * 2, *[commit(0.9)] * 3)
    drain(site, history)
    for case in ("", "norm"):
        query = {"check": "norm", "case": case}
        rows = csv.DictReader(
            site.http.get("/api/v1/projects/demo/history.csv", params=query).iter_lines()
        )
        worse = [(r["commit"], r["changed"]) for r in rows if r["eager"] == "0.9"]
        assert worse == [(shas[2], "true"), (shas[4], "false")]
    others = site.get("/projects/demo/history", check="other")["items"]
    assert [point["commit"] for point in others] == [shas[0], shas[4]]

    found = site.get("/projects/demo/comparison", base=shas[1], head=shas[2])
    assert (found["verdict"], found["partial"], found["regressions"]) == ("fail", True, [1])
    page = site.http.get("/projects/demo/compare", params={"base": shas[2], "head": shas[4]}).text
    assert "partly judged" in page and "badge good" not in page.partition("</dl>")[0]


def test_the_guides_of_a_whole_check_do_not_step_with_its_worst_case(site):
    def case(name, rms, plain):
        result = detailed(rms=rms, params={"n": name})
        output = replace(result.outputs[0], plain=Figures(rms=plain), budget=4 * plain)
        return replace(result, outputs=(output,))

    for rms in (0.2, 0.9):
        site.judge(report(case(1, 0.5, 0.5), case(2, rms, 0.25)))
    points = site.get("/projects/demo/history", check="norm")["items"]
    assert [(p["values"]["eager"], p["plain"], p["budget"]) for p in points] == [
        (0.5, 0.5, 2),
        (0.9, 0.5, 2),
    ]


def test_compare_knows_a_slowdown_and_is_not_green_for_what_was_not_timed(site):
    machine = Machine(site)
    for seconds in (1, 1, 3.9, 3.9, 3.9):
        machine.run(a=seconds)
    shas = machine.shas
    across = site.get("/projects/demo/comparison", base=shas[0], head=shas[4])
    assert (across["verdict"], across["regressions"]) == ("fail", [1])
    assert "3.90× slower" in across["reason"]
    after = {"base": shas[2], "head": shas[4]}
    assert site.get("/projects/demo/comparison", **after)["untimed"] == 1
    page = site.http.get("/projects/demo/compare", params=after).text
    assert "were not judged" in page and "badge good" not in page.partition("</dl>")[0]

    site.repo.git("reset", "--quiet", "--hard", shas[1])
    amended = machine.run(a=3.9)["commit"]
    assert states(site) == [(1, "speed", "open", amended)]


@pytest.mark.parametrize("faster_from", [1, 2])
def test_a_speed_up_in_a_backfilled_gap_shows_on_one_commit(site, faster_from):
    machine = Machine(site)
    shas = [machine.commit(a=2 if at < faster_from else 1) for at in range(3)]
    machine.run(shas[0]), machine.run(shas[2])
    site.http.post("/api/v1/projects/demo/backfill", json={"since": shas[0]}).raise_for_status()
    machine.drain()
    rows = site.http.get("/projects/demo").text.split("<tr>")
    [row] = [row for row in rows if '<a class="cell improved"' in row]
    assert shas[faster_from][:8] in row


def test_coverage_says_which_commit_it_shows(site):
    good, broken = (site.judge(one)["commit"][:8] for one in (GOOD, BROKEN_BUILD))
    notice = site.http.get("/projects/demo/coverage").text.partition('role="alert"')[2]
    assert notice.index(broken) < notice.index("the build failed") < notice.index(good)


def test_an_earlier_level_is_carried_through_a_long_history_in_turns(site, monkeypatch):
    oldest = site.repo.commit()
    shas = [site.judge(report(measured(rms=rms)))["commit"] for rms in (0.39, 0.39, 0.39, 0.5)]
    assert states(site) == []
    monkeypatch.setattr(allowance, "RESULTS_AT_ONCE", 1)
    site.judge(GOOD, oldest)
    assert states(site) == []
    settle_all(site.database)
    assert states(site) == [(1, "accuracy", "open", shas[3])]
    assert "over several commits" in site.regressions()[0]["reason"]


def test_reruns_that_disagree_leave_the_fault_open_wherever_it_now_begins(site):
    site.judge(GOOD)
    first, second = (site.judge(WORSE)["commit"] for _ in range(2))
    for found, culprit in ((GOOD, second), (WORSE, first)):
        site.judge(found, first)
        assert [sha for _, _, state, sha in states(site) if state == "open"] == [culprit]


def test_an_acceptance_goes_and_returns_with_its_commit(site):
    site.judge(GOOD)
    accepted = site.judge(WORSE)["commit"]
    decide(site, "accepted")
    amend(site, GOOD)
    other = site.judge(WORSE)["commit"]
    assert states(site) == [(1, "accuracy", "fixed", accepted), (2, "accuracy", "open", other)]
    site.repo.git("reset", "--quiet", "--hard", accepted)
    site.judge(WORSE)
    assert [state for _, _, state, _ in states(site)] == ["accepted", "fixed"]
