"""What an edit to a check does to the default branch's regressions."""

import pytest

from support.histories import blamed, drain
from support.reports import measured, report
from ulpwatch.report import UNFIT
from ulpwatch.verdict.rematch_records import Answer

pytestmark = pytest.mark.only_on("sqlite")

RIGHT, LOSSY, WRONG = 0.29, 0.9, 50.0


class Project:
    """Commits that each have an error for every op, and some checks. It answers as a worker does.

    A check is its op's name, and what its measurement records of it.
    """

    def __init__(self, site):
        self.site, self.commits = site, {}
        site.rematcher = self.rematch

    def report(self, checks, errors):
        results = [measured("other")]
        for name, (op, fields) in checks.items():
            if op not in errors:
                results.append(measured(name, status="fail", faults=("suite", UNFIT), outputs=()))
                continue
            fields = {"inputs": "a", "definition": repr(fields)} | fields
            if errors[op] > fields.get("declared_budget", 1):
                fields |= {"status": fields.get("status", "fail"), "faults": ("output",)}
            else:
                fields |= {"status": "pass"}
            results.append(measured(name, errors[op], **fields))
        return report(*results)

    def rematch(self, lease):
        request = lease.assignment.request
        ours, theirs = (self.commits[side.sha] for side in (lease.source, lease.assignment.rival))

        def crossed(checks, code, keys):
            return tuple(m for m in self.report(checks[0], code[1]).measurements if m.key in keys)

        return Answer(
            our_checks=crossed(ours, theirs, request.our_checks),
            their_checks=crossed(theirs, ours, request.their_checks),
        )

    def commit(self, checks, **errors):
        """The verdict, and then the state of each regression."""
        sha = self.site.repo.commit()
        self.commits[sha] = checks, errors
        verdict = self.site.judge(self.report(checks, errors), sha)["verdict"]
        return verdict, *(regression["state"] for regression in self.site.regressions())


@pytest.fixture
def project(site):
    return Project(site)


PLAIN = {"a": ("op", {})}
EDITS = {
    "reshaped": {"a": ("op", {"inputs": "b"})},
    "moved": {"b": ("op", {})},
    "widened": {"a": ("op", {"declared_budget": 5000.0})},
    "marked": {"a": ("op", {"status": "known"})},
    "deleted": {},
}


@pytest.mark.parametrize("error", [LOSSY, WRONG])
@pytest.mark.parametrize("edit", EDITS)
def test_only_mending_the_op_fixes_a_regression_whose_check_was_edited(project, edit, error):
    project.commit(PLAIN, op=RIGHT)
    assert project.commit(PLAIN, op=error) == ("fail", "open")
    assert project.commit(EDITS[edit], op=error) == ("pass", "open")
    assert project.commit(EDITS[edit], op=RIGHT) == ("pass", "fixed")


@pytest.mark.parametrize("edit", ["reshaped", "widened", "marked", "deleted"])
def test_a_fault_that_comes_with_an_edit_is_open_until_it_is_mended(project, site, edit):
    project.commit(PLAIN, op=RIGHT)
    assert project.commit(EDITS[edit], op=WRONG) == ("fail", "open")
    assert project.commit(EDITS[edit], op=WRONG) == ("pass", "open")
    for path in ("/runs/2", "/regressions/1"):
        assert site.http.get(path).status_code == 200
    assert project.commit(EDITS[edit], op=RIGHT) == ("pass", "fixed")


def test_a_loss_that_a_deleted_check_shows_can_be_accepted(project, site):
    project.commit(PLAIN, op=RIGHT)
    project.commit({}, op=WRONG)
    [result] = [result for result in site.results(2) if result["outcome"] == "newly_wrong"]
    assert result["reason"].startswith("the baseline's check on this commit's code")
    site.http.post(
        "/api/v1/runs/2/accept", json={"by": "a maintainer", "why": "it is retired"}
    ).raise_for_status()
    assert project.commit({}, op=WRONG) == ("pass", "accepted")


@pytest.mark.parametrize(
    ("errors", "state"),
    [
        ({"a": WRONG, "b": WRONG, "c": WRONG}, "open"),
        ({"a": WRONG, "b": WRONG, "c": RIGHT}, "open"),
        ({"a": RIGHT, "b": RIGHT, "c": RIGHT}, "fixed"),
        ({"c": RIGHT}, "fixed"),
    ],
)
def test_deleting_two_members_and_widening_the_third_fixes_nothing(project, errors, state):
    checks = {name: (name, {}) for name in "abc"}
    project.commit(checks, **dict.fromkeys("abc", RIGHT))
    project.commit(checks, **dict.fromkeys("abc", WRONG))
    assert project.commit({"c": ("c", {"declared_budget": 5000.0})}, **errors) == ("pass", state)


@pytest.mark.parametrize("edit", ["reshaped", "moved", "deleted"])
@pytest.mark.parametrize(("edited_at", "broken_at"), [(1, 3), (2, 2), (4, 1), (3, 4)])
def test_a_bisection_blames_the_fault_and_not_the_edit(project, site, edit, edited_at, broken_at):
    states = [
        (EDITS[edit] if n >= edited_at else PLAIN, {"op": LOSSY if n >= broken_at else RIGHT})
        for n in range(6)
    ]
    history = {site.repo.commit(): project.report(*state) for state in states}
    shas = list(history)
    project.commits = dict(zip(shas, states, strict=True))
    for sha in (shas[0], shas[-1]):
        site.judge(history[sha], sha)
    drain(site, history)
    assert [found[:3] for found in blamed(site, shas)] == [(broken_at - 1, broken_at, "accuracy")]
    assert [regression["state"] for regression in site.regressions()] == ["open"]
