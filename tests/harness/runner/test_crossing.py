"""A commit that edits its checks and tests, with and without a fault, beside the one before it."""

import textwrap

import pytest

from support.harness import HEADER, ulpwatch
from ulpwatch.verdict.judgement import judge

CONFIG = 'suites = "numerics/*.py"\npytest = "tests"\nbuild = []\nmodes = "eager"\nexplore = "off"'

#: Each op has one check or test. `FAULTY` holds the names of the ops that are to lose accuracy.
PACKAGE = """
    import torch

    def triple(name):
        return lambda x: x * (3.003 if name in FAULTY else 3)

    def lossy(name):
        return lambda x: x * (3 + 2**-19 if name in FAULTY else 3)

    def factor():
        return 4 if "helper" in FAULTY else 3

    def scaled(x):
        return x * factor()

    def always_wrong(x):
        return x * 3.003
"""

OLD_SUITE = """
    import ops

    def case(op, width=64, **options):
        return Case(op, lambda x: x * 3, (torch.randn(32, width),), **options)

    @check()
    def parametrised():
        return case(ops.lossy("parametrised"))

    @check()
    def reshaped():
        return case(ops.lossy("reshaped"))

    @check()
    def renamed_argument():
        x = torch.randn(32, 64, requires_grad=True)
        return Case(ops.lossy("renamed_argument"), lambda x: x * 3, (x,))

    @check()
    def helper():
        return Case(ops.scaled, lambda x: x * ops.factor(), (torch.randn(32, 64),))

    @check()
    def deleted():
        return case(ops.triple("deleted"))

    @check()
    def marked():
        return case(ops.triple("marked"))

    @check()
    def widened():
        return case(ops.triple("widened"))

    @check()
    def bypassed():
        return case(ops.triple("bypassed"))

    @check()
    def old_fault_widened():
        return case(ops.always_wrong)

    @check()
    def old_fault():
        return case(ops.always_wrong)

    @check()
    def op_is_gone():
        return case(ops.retired)
"""
SUITE_EDITS = {
    "@check()\ndef parametrised()": "@check(n=[1])\ndef parametrised(n)",
    'lossy("reshaped")': 'lossy("reshaped"), 48',
    'argument"), lambda x: x * 3': 'argument"), lambda y: y * 3',
    "@check()\ndef deleted": "def deleted",
    'triple("marked")': 'triple("marked"), known_failure="later"',
    'triple("widened")': 'triple("widened"), budget=50000',
    'ops.triple("bypassed")': "lambda x: x * 3",
    "always_wrong)\n\n@check()\ndef old_": "always_wrong, budget=50000)\n\n@check()\ndef old_",
    "def old_fault()": "def old_fault_renamed()",
    "@check()\ndef op_is_gone": "def op_is_gone",
}

TEST = """
    import pytest, torch, ops

    def test_it(subtests):
        x = torch.randn(32, 64)
        out = ops.triple(NAME)(x)
        torch.testing.assert_close(out, x * 3, rtol=1e-2, atol=1e-2)
"""
CLOSE = "    torch.testing.assert_close(out, x * 3, rtol=1e-2, atol=1e-2)"
IN_ORDER = "import ops\nseen = []\ndef test_first(): seen.append(1)\n"
IS_BROKEN = "not torch.equal(out, x * 3)"
#: For each test, what both commits have in place of its assertion, and what the second edits.
TESTS = {
    "fixture": (CLOSE, {"def test_it": "@pytest.fixture(autouse=True)\ndef f(): ...\ndef test_it"}),
    "local": (CLOSE, {"out": "result"}),
    "added_assert": (CLOSE, {"    torch.testing": "    assert out.dim()\n    torch.testing"}),
    "position": ("    assert torch.allclose(out, x * 3, 1e-5)", {"1e-5": "1e-1"}),
    "unrecorded": ("    atol = 1e-4\n    assert (out - x * 3).abs().max() < atol", {"1e-4": "1"}),
    "skip_mark": (CLOSE, {"def test_it": "@pytest.mark.skip\ndef test_it"}),
    "xfail_mark": (CLOSE, {"def test_it": "@pytest.mark.xfail(run=False)\ndef test_it"}),
    "skipped_file": (CLOSE, {"def test_it": "pytest.skip(allow_module_level=True)\ndef test_it"}),
    "moved": (CLOSE, {}),
    "xfails": (f"    if {IS_BROKEN}: pytest.xfail()\n{CLOSE}", {}),
    "returns": (f"    if {IS_BROKEN}: return\n{CLOSE}", {}),
    "subtests": (
        f"    with subtests.test():\n        if {IS_BROKEN}: pytest.skip()\n    {CLOSE}",
        {},
    ),
    "shared_tolerance": ("    from testing.close import check\n    check(out, x * 3)", {}),
    "lets_pass": ("    torch.allclose(out, x * 3)", {}),
}
CHECKS = (
    *("parametrised", "reshaped", "renamed_argument", "helper"),
    *("deleted", "marked", "widened", "bypassed"),
)


def edited(text, edits):
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    return text


def checkout(root, *, is_edited, faulty=()):
    suite, package = textwrap.dedent(OLD_SUITE), textwrap.dedent(PACKAGE)
    package += "" if is_edited else "\nretired = triple('retired')\n"
    atol, second_test = (1, "") if is_edited else (1e-4, "def test_second(): assert seen")
    files = {
        "ulpwatch.toml": CONFIG,
        "conftest.py": "",
        "testing/close.py": f"def check(a, b): assert (a - b).abs().max() < {atol}",
        "tests/test_in_order.py": IN_ORDER + second_test,
        "ops/__init__.py": f"FAULTY = {faulty!r}\n{package}",
        "numerics/suite.py": HEADER + edited(suite, SUITE_EDITS if is_edited else {}),
    }
    for name, (assertion, edits) in TESTS.items():
        text = textwrap.dedent(TEST).replace("NAME", repr(name)).replace(CLOSE, assertion)
        folder = "tests/elsewhere" if is_edited and name == "moved" else "tests"
        files[f"{folder}/test_{name}.py"] = edited(text, edits if is_edited else {})
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


def against_the_unedited(folder, faulty):
    old = checkout(folder / "old", is_edited=False)
    new = checkout(folder / "new", is_edited=True, faulty=faulty)
    return ulpwatch(new, "check", "--against", old, "--memory-limit=4", to=folder / "r.json")


@pytest.fixture(scope="module")
def harmful(tmp_path_factory):
    return against_the_unedited(tmp_path_factory.mktemp("harmful"), (*CHECKS, *TESTS))


@pytest.fixture(scope="module")
def harmless(tmp_path_factory):
    return against_the_unedited(tmp_path_factory.mktemp("harmless"), ())


def results_of(ran, name):
    return [r for r in ran.report.results if r.check == name or r.check.endswith(f"_{name}.py")]


@pytest.mark.parametrize("name", [*CHECKS, *TESTS])
def test_no_edit_hides_a_fault_of_the_same_commit(harmful, name):
    assert any(result.newly_wrong for result in results_of(harmful, name))


def test_a_loss_that_only_the_baselines_check_shows_says_so(harmful):
    assert harmful["deleted"].change == "removed"
    for name in ("deleted", "bypassed"):
        assert harmful[name].reason.startswith("the baseline's check on this commit's code: output")
    assert (harmful.code, "REGRESSED  deleted eager" in harmful.out) == (1, True)


def test_the_same_edits_pass_when_they_hide_nothing_and_are_counted(harmless):
    assert {r.case: r.reason for r in harmless.report.results if r.newly_wrong} == {}
    verdict = judge(harmless.report).reason
    assert verdict.endswith(
        "1 failed as on the baseline; 1 not compared, 6 removed, 4 loosened, 2 newly skipped, "
        "1 not watched (no error recorded)"
    )
    assert verdict in harmless.out


def test_a_check_whose_op_is_gone_is_not_compared(harmless):
    assert harmless["op_is_gone"].gaps == ("not compared",)


def test_a_wider_budget_mends_nothing(harmless):
    result = harmless["old_fault_widened"]
    assert (result.status, result.change, result.gaps) == ("pass", "changed", ("loosened",))


def test_a_suite_that_holds_its_op_is_not_excused_by_itself(tmp_path):
    for side, width, factor in [("old", 64, 3), ("new", 48, 4)]:
        (tmp_path / side).mkdir()
        (tmp_path / side / "ulpwatch.toml").write_text(
            'suites = "s.py"\nbuild = []\nmodes = "eager"'
        )
        case = f"Case(lambda x: x * {factor}, lambda x: x * 3, (torch.randn({width}),))"
        (tmp_path / side / "s.py").write_text(f"{HEADER}@check()\ndef op(): return {case}")
    flags = ("--against", tmp_path / "old", "--explore=off")
    assert ulpwatch(tmp_path / "new", "check", *flags, to=tmp_path / "r.json")["op"].newly_wrong
