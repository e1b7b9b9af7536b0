import random
from contextlib import closing
from dataclasses import replace

import httpx

from support.reports import BROKEN_BUILD, crashed, explored, failed, measured, report, timed
from support.server import ulpwatch
from ulpwatch.verdict.confirm import conclude
from ulpwatch.verdict.judgement import judge
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_cli.client import Client
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.outcomes import summary_of
from ulpwatch_service.results.any_two_commits import compare_commits

PATH = "/projects/demo/comparison"


def test_any_two_commits_are_compared_in_either_direction(site):
    site.repo.git("tag", "v1", old := site.repo.commit())
    site.judge(report(measured("a"), measured("b"), measured("c")), old)
    worse = report(measured("a", 1.4), measured("b"))
    culprit = site.judge(worse)["commit"]
    broken = site.judge(BROKEN_BUILD)["commit"]
    new = site.judge(worse)["commit"]

    found = site.get(PATH, base="v1", head="main")
    assert (found["base"], found["head"], found["verdict"]) == (old, new, "fail")
    assert [r["outcome"] for r in found["items"]] == ["newly_wrong", "removed", "passed"]
    [better] = site.get(PATH, base=new[:7], head=old, outcome="improved")["items"]
    assert better["check"] == "a"
    same = site.get(PATH, base=new, head=culprit)
    assert {(r["change"], r["reason"]) for r in same["items"]} == {("same", "")}
    with closing(httpx.Client(trust_env=False)) as http:
        pages = Client(http, site.url).pages(PATH, base=old, head=new, limit="2")
        assert [[r["check"] for r in page["items"]] for page in pages] == [["a", "c"], ["b"]]
    for head, status, cause in [(broken, 409, "no results"), ("%", 422, "unknown commit '%'")]:
        response = site.http.get(f"/api/v1{PATH}", params={"base": old, "head": head})
        assert (response.status_code, cause in response.json()["detail"]) == (status, True)

    site.repo.branch("topic", old)
    site.judge(report(measured("a", 1.4), torch="2.14.0"))
    site.answer(report(measured("a"), torch="2.14.0"))
    assert site.get(PATH, base="v1", head="topic")["environment_change"] == ""
    done = ulpwatch("compare", "demo", "v1", "main", "--url", site.url)
    assert done.returncode == 1
    assert "error rose from 0.29 to 1.40" in done.stdout and worse.results[0].command in done.stdout
    assert "2.14.0" in site.get(PATH, base="main", head="topic")["environment_change"]


def test_head_is_the_default_branch_unless_another_commit_was_posted_as_head_since(site):
    def head():
        return site.get(PATH, base="main", head="HEAD")["head"]

    assert site.judge(report())["commit"] == head()
    site.repo.branch("topic")
    site.repo.commit()
    site.post("HEAD")
    assert site.answer(report()) == head()
    site.repo.switch("main")
    assert site.judge(report())["commit"] == head()


def test_new_bits_do_not_hide_that_a_time_was_not_judged(site):
    base, _, head = (site.judge(report(timed(rms=rms)))["commit"] for rms in (0.29, 0.29, 0.3))
    assert site.get(PATH, base=base, head=head)["untimed"] == 1


def test_skipping_what_has_not_changed_gives_the_answer_of_comparing_everything(site):
    plain = measured()
    variants = [
        *(
            plain,
            plain,
            measured(rms=0.3),
            measured(rms=0.3, stress={"large": 1e6}),
            measured(rms=0.9),
            failed(),
            crashed(),
        ),
        *(timed("norm", mib=10), timed("norm", mib=20), measured(status="known")),
        *(explored("right"), explored("wrong")),
        *(measured(inputs="other"), measured(declared_budget=9.0)),
        *(measured(probes={"nan": status}) for status in ("pass", "skipped")),
        *(measured(stress={"large": peak}) for peak in (1.0, 1e6)),
        replace(plain, outputs=(replace(plain.outputs[0], detached=True),)),
        *(
            replace(plain, outputs=(replace(plain.outputs[0], **{figure: value}),))
            for figure, value in {"checksum": 1.0, "bias": 0.28, "peak": 900.0, "max": 0.3}.items()
        ),
    ]
    pairs = [(old, new) for old in variants for new in variants]
    random.Random(0).shuffle(pairs)
    before, after = (
        report(*(replace(pair[side], params={"n": n}) for n, pair in enumerate(pairs)))
        for side in (0, 1)
    )
    base, head = (site.judge(one)["commit"] for one in (before, after))
    found = site.get(PATH, base=base, head=head, limit=1000)
    expected = conclude(after, before, Answer())
    assert {r["case"]: (r["change"], r["reason"], tuple(r["notes"])) for r in found["items"]} == {
        r.case: (r.change, r.reason, r.notes) for r in expected.results
    }
    with site.database.read() as session:
        project = session.get_one(Project, 1)
        compared = compare_commits(
            session, project, site.mirrors.mirror(project), base, head, "default"
        )
    assert sorted(compared.summaries) == sorted(map(summary_of, expected.results))
    skipped = {one.case for one in compared.summaries if one.key not in compared.compared}
    assert skipped == {
        f"norm[n={n}]"
        for n, (old, new) in enumerate(pairs)
        if old == new and new.status == "pass" and not (new.timings or new.findings)
    }
    assert found["reason"].rpartition("(and")[2] == judge(expected).reason.rpartition("(and")[2]
