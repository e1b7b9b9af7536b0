"""`ulpwatch audit` on tests that are weak in each way, and on sound ones that resemble them."""

import re
import textwrap
from pathlib import Path

import pytest

from support.harness import ulpwatch
from support.reports import recorded
from ulpwatch.output.audit import by_line
from ulpwatch.runner.audit.dropped import with_dropped_answers

PACKAGE = Path(__file__).parent / "package"
LINES = enumerate((PACKAGE / "test_weak.py").read_text().splitlines(), 1)
WEAK = {("test_weak.py", n, text.partition("  # ")[2]) for n, text in LINES if "  # " in text}
NO_LITTER = {"PYTHONDONTWRITEBYTECODE": "1", "PYTEST_ADDOPTS": "-p no:cacheprovider"}


def found(ran):
    return {(one.file, one.line, one.kind) for one in by_line(ran.report.results)}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    return ulpwatch(PACKAGE, "audit", to=tmp_path_factory.mktemp("audit") / "r.json", env=NO_LITTER)


def test_it_names_each_weak_line_and_no_sound_one(audited):
    assert [one.case for one in audited.report.results if one.status == "fail"] == []
    assert found(audited) == WEAK
    assert audited.code == 1
    assert "8 lines cannot fail, 3 lines will flake" in audited.out
    assert "test_small_values still passes with zeros or a 5% error" in audited.out


def test_a_proposed_tolerance_has_room_and_stays_tight(audited):
    advice = {one.source + one.kind: one.advice for one in by_line(audited.report.results)}

    def proposed(key):
        return map(float, re.search(r"rtol=(\S+), atol=(\S+)", advice[key]).groups())

    rtol, atol = proposed("assert_close(got, wanted)under a ULP")
    assert 2**-7 < rtol < 0.05 and atol < 0.01
    rtol, atol = proposed("assert_close(x + 0.00095, x)nearly used up")
    assert 1.8e-3 < atol < 3e-3 and rtol < 1e-5


def test_an_ordinary_run_carries_the_audit_and_still_passes(tmp_path):
    (tmp_path / "ulpwatch.toml").write_text('pytest = ["test_a.py"]\nbuild = []\n')
    body = "import torch\ndef test_a():\n    torch.allclose(torch.ones(1), torch.ones(1))\n"
    body += "    assert torch.allclose(torch.tensor([0.1]), torch.tensor([0.1]), atol=1)\n"
    (tmp_path / "test_a.py").write_text(body)
    ran = ulpwatch(tmp_path, "check", to=tmp_path / "r.json")
    assert (ran.code, found(ran)) == (0, {("test_a.py", 3, "dropped"), ("test_a.py", 4, "zeros")})
    assert "2 lines cannot fail" in ran.out
    assert found(ulpwatch(tmp_path, "check", "--explore=off", to=tmp_path / "r.json")) == set()


@pytest.mark.parametrize(
    ("statement", "is_dropped"),
    [
        ("torch.equal(a, b)", True),
        ("np.allclose(a, b), 'too far'", True),
        ("close(a, b)", True),
        ("a.cpu().allclose(b, atol=1)", True),
        ("torch.all(torch.isclose(a, b))", True),
        ("(a == b).all()", True),
        ("assert (torch.equal(a, b), 'differs')", True),
        ("assert torch.equal(a, b), 'differs'", False),
        ("allclose(a, b)", False),
        ("helpers.allclose(a, b)", False),
        ("self.allclose(a, b)", False),
        ("with pytest.raises(RuntimeError):\n    torch.allclose(a, b)", False),
        ("try:\n    a == b\nexcept TypeError:\n    pass", False),
    ],
)
def test_dropped_answers_are_read_from_the_source(tmp_path, statement, is_dropped):
    imports = "import torch, helpers, numpy as np\nfrom torch import allclose as close\n"
    imports += "from helpers import allclose\ndef test_a():\n"
    (tmp_path / "test_a.py").write_text(imports + textwrap.indent(statement, "    "))
    [result] = with_dropped_answers([recorded(file="test_a.py")], tmp_path)
    assert [one.line for one in result.audit] == ([5] if is_dropped else [])
