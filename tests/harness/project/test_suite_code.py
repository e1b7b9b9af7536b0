"""Which edits change a check's definition."""

import pytest

from ulpwatch.project.discovery import find_checkout
from ulpwatch.project.suite_code import SuiteCode

FILES = {
    "ulpwatch.toml": 'suites = ["checks", "pkg/checks.py", "flat.py"]',
    "pkg/__init__.py": "from pkg._kernels import op",
    "pkg/_kernels.py": "def op(x): return x + 0",
    "pkg/checks.py": "from _kernels import op\n@check\ndef inside(): return Case(op, abs)",
    "_ops.py": "def op(x): return x - 0",
    "flat.py": "from _ops import op\n@check\ndef flat(): return Case(op, abs)",
    "checks/_plain.py": "def reference(x): return x * 1\ndef unused(): return 4",
    "checks/made.py": "for name in 'ab':\n    check(named(name, lambda: Case(abs, abs, steps=2)))",
    "checks/suite.py": """
from _plain import reference
from pkg import op
BUDGETS = {}
for width in (7, 8):
    BUDGETS[width] = 3.5

@check(cols=Dynamic(7, 8))
def mine(cols):
    "Says what it does."
    return Case(op, reference, (torch.randn(cols),), budget=BUDGETS[cols])

@check
def other(): return Case(op, op, steps=6)
""",
}
CHECKS = {"mine": "checks/suite.py", "a": "checks/made.py", "inside": "pkg/checks.py"}
CHECKS |= {"other": "checks/suite.py", "flat": "flat.py"}


def definitions(root, old="", new="", named=()):
    assert not old or sum(text.count(old) for text in FILES.values()) == 1
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text.replace(old, new))
    code = SuiteCode(find_checkout(root, named))
    return {check: code.definition(suite, check) for check, suite in CHECKS.items()}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("x + 0", "x.half()", []),
        ("x - 0", "x.half()", []),
        ("return 4", "return 5", []),
        ("Says what", "Tells what", []),
        ("(torch.randn(cols),), ", "(  # A comment.\n torch.randn(cols),\n), ", []),
        ("steps=6", "steps=7", ["other"]),
        ("steps=2", "steps=3", ["a"]),
        ("x * 1", "x.half()", ["mine"]),
        ("Dynamic(7, 8)", "Dynamic(8)", ["mine"]),
        ("budget=", "known_failure='slow', budget=", ["mine"]),
        ("3.5", "5000", ["mine", "other"]),
    ],
)
def test_an_edit_changes_the_checks_that_it_could_affect(tmp_path, old, new, changed):
    before, after = definitions(tmp_path / "a"), definitions(tmp_path / "b", old, new)
    assert [check for check in CHECKS if before[check] != after[check]] == changed


def test_naming_one_suite_leaves_its_definitions_alone(tmp_path):
    alone = definitions(tmp_path / "a", named=["checks/suite.py"])
    assert alone["mine"] == definitions(tmp_path / "b")["mine"]
