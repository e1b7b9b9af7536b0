"""The verdict against a commit whose own tests are not today's."""

from dataclasses import replace

from support.reports import recorded, report
from ulpwatch.commands.comparing import Baseline, beside_a_commit
from ulpwatch.verdict.judgement import judge
from ulpwatch.verdict.rematch_records import Answer

GOOD, WORSE = recorded(definition="old"), recorded(error=1e-4, definition="old")
FAILS = replace(GOOD, status="fail", reason="not close", faults=("call",), outputs=())
OTHER = recorded("test_other", file="tests/test_other.py", definition="other")


def edited(result):
    return replace(result, definition="new")


def judged(now, todays, own, own_on_new_code=None, errors=()):
    """Each is the one test's result, or None. `todays` and `own` ran on the commit's code."""

    def whole(result):
        return report(*filter(None, (result, OTHER)))

    def rematch(request):
        return Answer(
            our_checks=(todays.measurement,) if todays and request.our_checks else (),
            their_checks=(own_on_new_code.measurement,) if request.their_checks else (),
        )

    before = Baseline(replace(whole(todays), errors=errors), rematch)
    found, _ = beside_a_commit(whole(now), before, Baseline(whole(own), rematch))
    [result] = (one for one in found.results if one.key != OTHER.key)
    return judge(found).passed, result.change, result.gaps


def test_an_unchanged_test_is_judged_by_its_own_results():
    assert judged(WORSE, GOOD, GOOD) == (False, "regressed", ())
    assert judged(FAILS, FAILS, FAILS) == (True, "same", ())
    assert judged(GOOD, FAILS, FAILS) == (True, "fixed", ())


def test_a_new_test_has_to_pass_whatever_it_does_on_the_commit():
    assert judged(GOOD, FAILS, None) == (True, "new", ())
    assert judged(FAILS, FAILS, None) == (False, "new", ())


def test_a_new_test_of_old_code_is_compared():
    assert judged(GOOD, GOOD, None) == (True, "same", ())
    assert judged(WORSE, GOOD, None) == (False, "regressed", ())


def test_a_deleted_test_still_sees_a_fault():
    assert judged(None, None, GOOD, FAILS) == (False, "removed", ())
    assert judged(None, None, GOOD, GOOD) == (True, "removed", ())


def test_a_test_that_was_bent_to_a_fault_does_not_hide_it():
    assert judged(edited(GOOD), edited(FAILS), GOOD, FAILS) == (False, "regressed", ())
    assert judged(edited(GOOD), edited(FAILS), GOOD, GOOD) == (True, "same", ())


def test_a_file_that_no_longer_loads_on_the_commit_is_held_to_the_commits_own():
    errors = ("it does not import",)
    assert judged(WORSE, None, GOOD, errors=errors) == (False, "regressed", ())
    assert judged(GOOD, None, None, errors=errors) == (True, "new", ("not compared",))
