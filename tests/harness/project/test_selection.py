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
