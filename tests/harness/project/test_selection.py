import pytest

from ulpwatch.project.selection import Selection
from ulpwatch.report import CaseInfo


@pytest.mark.parametrize(
    ("selection", "code", "sentence"),
    [
        (Selection(cases=("other",)), "no_such_case", "no case matches 'other'"),
        (Selection(modes=("aoti",)), "no_such_case", "none of these cases runs in aoti"),
        (Selection(("benchmark",)), "empty_suite", "the suite is empty: it holds no benchmarks"),
    ],
)
def test_an_empty_selection_has_a_code_beside_its_sentence(selection, code, sentence):
    assert selection.why_empty([CaseInfo(check="norm")]) == (code, sentence)


def test_the_cases_and_suites_that_are_named_run_first():
    cases = [CaseInfo(check=name, suite=f"{name[0]}.py") for name in ("a1", "a2", "b1", "b2", "c1")]
    ordered = Selection(first=("c1", "b.py", "gone", "c1")).in_running_order(cases)
    assert [case.check for case in ordered] == ["c1", "b1", "b2", "a1", "a2"]
