"""The config's `pytest` key."""

import pytest

from ulpwatch.project.config import ConfigError, load_config
from ulpwatch.project.selection import Selection


def test_one_string_is_split_into_arguments(tmp_path):
    (tmp_path / "ulpwatch.toml").write_text("""pytest = "tests/ -m 'not slow'" """)
    assert load_config(tmp_path).pytest == ("tests/", "-m", "not slow")


@pytest.mark.parametrize(
    ("value", "cause"),
    [("[]", "name the tests"), ("true", "list of strings"), ('"-k \'a"', "No closing quotation")],
)
def test_a_bad_value_is_named(tmp_path, value, cause):
    (tmp_path / "ulpwatch.toml").write_text(f"pytest = {value}")
    with pytest.raises(ConfigError, match=cause):
        load_config(tmp_path)


@pytest.mark.parametrize(
    ("selection", "suites", "tests"),
    [
        (Selection(), True, True),
        (Selection(cases=("norm[path=a/b.py::c]",)), True, False),
        (Selection(cases=("test_a.py::test_b[x]",)), False, True),
        (Selection(cases=("norm", "tests/test_a.py")), True, True),
        (Selection(modes=("pytest",)), False, True),
        (Selection(modes=("eager",)), True, False),
        (Selection(suites=("numerics/a.py",)), True, False),
        (Selection(kinds=("benchmark",)), True, False),
    ],
)
def test_only_what_is_asked_for_is_collected(selection, suites, tests):
    assert (selection.takes_suites, selection.takes_tests) == (suites, tests)
