"""What a test's measurement says of its code, of how it failed, and of comparisons that missed."""

import pytest

from ulpwatch.project.discovery import find_checkout
from ulpwatch.project.selection import Selection
from ulpwatch.report import INFINITE_ERROR, METHOD, UNFIT
from ulpwatch.runner.session import run_session
from ulpwatch.runner.supervisor import Options

FILES = {
    "ulpwatch.toml": 'pytest = "tests --disable-plugin-autoload"\nbuild = []\nexplore = "off"',
    "pkg.py": "READY = True\ndef op(x): return x + 0\ndef misspelt(x): return x.tiwce()",
    "tests/hooked/conftest.py": """
import pytest
def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in ["nothing"]:
            item.add_marker(pytest.mark.xfail)
""",
    "tests/hooked/test_hooked.py": "def test_hooked(): assert 1",
    "tests/test_marked.py": "import pytest\npytestmark = []\ndef test_marked(): assert 1",
    "tests/test_gone.py": "import pytest\npytest.importorskip('nonesuch')",
    "tests/test_edited.py": """
import pkg, pytest, torch
x = torch.ones(3)
ATOL = 0.1
LIMITS = {"atol": 0.2}

def test_constant(): assert torch.allclose(x, x, atol=ATOL)
def test_dict(): assert torch.allclose(x, x, **LIMITS)
def test_keyword(): assert torch.allclose(x, x, atol=0.3)
def test_position(): assert torch.allclose(x, x, 0, 0.4)

@pytest.mark.parametrize("atol", [0.5], ids=["loose"])
def test_parameter(atol): assert torch.allclose(x, x, atol=atol)

def test_gets_a_mark(): assert 1

@pytest.mark.skipif(not pkg.READY, reason="not built")
def test_untouched(): assert torch.allclose(pkg.op(x), x)
""",
    "tests/test_outcomes.py": """
import os, unittest, numpy, pkg, pytest, torch
from torch.testing import assert_close
x = torch.ones(1000)

def test_asserts(): assert_close(x, x + 1)
def test_calls_fail(): pytest.fail("too far")
def test_raises(): pkg.misspelt(x)
def test_lacks_a_name(): pkg.gone(x)
def test_passes_too_much(): pkg.op(x, 2)
def test_lacks_a_fixture(gone): pass

def test_passes_too_much_for_a_warning():
    with pytest.warns(UserWarning):
        pkg.op(x, 1)

@pytest.mark.xfail
def test_may_get_no_error():
    with pytest.raises(ValueError):
        pkg.op(x)

def test_gets_no_error():
    with pytest.raises(ValueError):
        pkg.op(x)

def test_gets_another_error():
    with pytest.raises(ValueError):
        pkg.misspelt(x)

def test_gets_other_words():
    with pytest.raises(AttributeError, match="thrice"):
        pkg.misspelt(x)

def test_reads_other_words():
    with pytest.raises(AttributeError) as caught:
        pkg.misspelt(x)
    assert "thrice" in str(caught.value)

def test_fails_after_its_error():
    with pytest.raises(AttributeError) as caught:
        pkg.misspelt(x)
    assert not x.any()

@pytest.mark.xfail
def test_xfailed(): assert_close(x, x + 1)

def test_lets_a_miss_pass(): torch.allclose(x, x + 1)

def test_expects_one_miss():
    for step in (2**-20, 1, 2**-20):
        assert torch.allclose(x, x + step) == (step < 1)

def assert_nearly_close(a, b, rtol=0, atol=1e-2): assert not ((a - b).abs() > atol).any()

def test_overlooks_a_nan(): assert_nearly_close(x, x.index_fill(0, torch.tensor(7), torch.nan))

def test_masked():
    numpy.testing.assert_allclose(numpy.ma.array([1.0, 5.0], mask=[0, 1]), [1.0, 2.0])

def test_skips_all(subtests):
    for n in range(2):
        with subtests.test(n=n):
            pytest.skip("broken")

def test_skips_some(subtests):
    for n in range(2):
        with subtests.test(n=n):
            assert n or pytest.skip("broken")

class TestUnit(unittest.TestCase):
    def test_skips_all(self):
        with self.subTest():
            self.skipTest("broken")

    def test_skips_some(self):
        for n in range(2):
            with self.subTest(n=n):
                assert n or self.skipTest("broken")

    def test_subtest_raises(self):
        with self.subTest():
            pkg.misspelt(x)

def test_poisons(): os.environ["POISON"] = "1"
def test_poisoned(): assert "POISON" not in os.environ or os.abort()
def test_crashes(): os.abort()
""",
}
EDITS = {
    **{f"0.{digit}": "9.0" for digit in range(1, 6)},
    "def test_gets_a_mark": "# A comment.\n@pytest.mark.xfail\ndef test_gets_a_mark",
    "pytestmark = []": "pytestmark = [pytest.mark.skip]",
    '["nothing"]': '["test_hooked"]',
    "READY = True": "READY = False",
}


def run(root, edits):
    for name, text in FILES.items():
        for old, new in edits.items():
            text = text.replace(old, new)
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    options = Options("cpu", timeout=120, memory_limit=4 << 30)
    report = run_session(find_checkout(root), Selection(), options)
    assert not report.errors
    return {one.case.partition("::")[2] or one.case: one for one in report.results}


@pytest.fixture(scope="module")
def tests(tmp_path_factory):
    return run(tmp_path_factory.mktemp("first"), {})


def test_every_result_has_its_method_and_its_definition(tests):
    assert {test.status for test in tests.values()} >= {"crash", "known", "unsupported"}
    assert {(test.method, len(test.definition)) for test in tests.values()} == {(METHOD, 16)}


def test_tolerances_and_marks_change_the_definition_and_the_package_does_not(tests, tmp_path):
    edited = run(tmp_path, EDITS)
    assert {name for name in tests if tests[name].definition != edited[name].definition} == {
        *("test_constant", "test_dict", "test_keyword", "test_position", "test_parameter[loose]"),
        *("test_gets_a_mark", "test_marked", "test_hooked"),
    }
    assert edited["test_untouched"].status == "unsupported"
    for name in ("test_constant", "test_keyword", "test_parameter[loose]"):
        assert edited[name].inputs == tests[name].inputs


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("test_asserts", ("assert_close(x, x + 1)", "assertion")),
        ("test_xfailed", ("assert_close(x, x + 1)", "assertion")),
        ("test_calls_fail", ("call", "assertion")),
        ("test_raises", ("call", "exception")),
        ("TestUnit::test_subtest_raises", ("call", "exception")),
        ("test_gets_no_error", ("call", "assertion")),
        ("test_gets_another_error", ("call", "exception", UNFIT)),
        ("test_gets_other_words", ("call", "assertion", UNFIT)),
        ("test_reads_other_words", ("call", "assertion", UNFIT)),
        ("test_fails_after_its_error", ("call", "assertion")),
        ("test_lacks_a_name", ("call", "exception", UNFIT)),
        ("test_passes_too_much", ("call", "exception", UNFIT)),
        ("test_passes_too_much_for_a_warning", ("call", "assertion", UNFIT)),
        ("test_may_get_no_error", ("call", "assertion", UNFIT)),
        ("test_lacks_a_fixture", ("setup", "exception", UNFIT)),
    ],
)
def test_faults_say_how_a_test_failed(tests, name, faults):
    assert tests[name].faults == faults


@pytest.mark.parametrize(
    ("name", "calls", "missed", "error"),
    [
        ("test_lets_a_miss_pass", 1, 1, 1),
        ("test_xfailed", 1, 1, 1),
        ("test_expects_one_miss", 3, 1, 2**-20),
        ("test_masked", 1, 0, 0),
    ],
)
def test_misses_are_counted_and_kept_apart_from_what_held(tests, name, calls, missed, error):
    [output] = tests[name].outputs
    assert (output.calls, output.missed) == (calls, missed)
    assert [output.rms * output.unit, output.max * output.unit] == pytest.approx([error] * 2)


def test_a_nan_that_the_test_overlooks_is_an_infinite_error(tests):
    [output] = tests["test_overlooks_a_nan"].outputs
    assert (output.missed, output.rms, output.max) == (0, 0, INFINITE_ERROR)


@pytest.mark.parametrize("owner", ["", "TestUnit::"])
def test_a_test_whose_subtests_all_skip_is_skipped(tests, owner):
    statuses = [tests[f"{owner}test_skips_{which}"].status for which in ("all", "some")]
    assert statuses == ["unsupported", "pass"]


def test_a_crash_that_a_fresh_process_does_not_repeat_is_unsteady(tests):
    unsteady = {name: (one.status, one.unsteady) for name, one in tests.items() if one.unsteady}
    assert unsteady == {"test_poisoned": ("pass", "crashed with SIGABRT")}
