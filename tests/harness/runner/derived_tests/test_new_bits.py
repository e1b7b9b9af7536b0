"""A test that a run does not choose gets its derived inputs once a commit changes its bits."""

import shlex
from dataclasses import replace

from support.harness import ulpwatch
from support.reports import recorded, report
from ulpwatch.verdict.confirm import request_for
from ulpwatch.verdict.new_bits import MAX_EXPLORED

OPS = """
import torch

def add(x, y, space):
    if space == "linear":
        return x + y
    return {}
"""
TESTS = """
import pytest
import torch
import ops

@pytest.mark.parametrize("space", ["linear", "log"])
def test_add(space):
    x, y = torch.randn(8, 16), torch.randn(8, 16)
    exact = torch.add if space == "linear" else torch.logaddexp
    expected = exact(x.double(), y.double()).float()
    torch.testing.assert_close(ops.add(x, y, space), expected, atol=1e-4, rtol=1e-4)
"""


def test_a_fault_on_large_values_is_found_in_a_branch_that_no_chosen_test_takes(tmp_path):
    for name, body in [("old", "torch.logaddexp(x, y)"), ("new", "(x.exp() + y.exp()).log()")]:
        (root := tmp_path / name).mkdir()
        (root / "ulpwatch.toml").write_text('build = []\npytest = ["test_ops.py"]\n')
        (root / "ops.py").write_text(OPS.format(body))
        (root / "test_ops.py").write_text(TESTS)
    flags = ["--against", tmp_path / "old", "--mode", "pytest", "--memory-limit", 4]
    flags += ["--summary", tmp_path / "summary.md", "--junit", tmp_path / "junit.xml"]
    run = ulpwatch(root, "check", *flags, to=tmp_path / "report.json")
    chosen, other = (run[f"test_ops.py::test_add[{x}]", "pytest"] for x in ("linear", "log"))
    assert (run.code, chosen.change, other.change) == (1, "same", "regressed"), run.out
    assert chosen.derived and not chosen.explored_in_rematch
    assert other.broken_input in other.right_before and not (other.gaps or other.flaky)
    assert run.err.count(": wrong on ") >= 3  # It was explored, and then confirmed twice.

    *words, against = shlex.split(other.command)
    assert against == f"--against={tmp_path / 'old'}"
    for text in (run.out, *((tmp_path / x).read_text() for x in ("summary.md", "junit.xml"))):
        assert other.command in text
    again = ulpwatch(root, *words[1:], to=tmp_path / "again.json")
    assert again[other.key].faults[0] == "input"


def explored_after(change):
    names = [f"test_{f}[{n}-{kind}]" for f in "ab" for n in range(10) for kind in ("kl", "l2")]
    chosen = recorded("test_c", derived={"value x=large": "right"})
    before = report(chosen, *map(recorded, names))
    after = report(*map(change, before.results))
    return [x.case.partition("::")[2] for x in request_for(after, before).retries if x.explores]


def with_new_bits(result, **fields):
    return replace(result, outputs=(replace(result.outputs[0], digest="new"),), **fields)


def test_a_few_unlike_tests_are_explored_and_none_for_the_same_bits():
    names = explored_after(with_new_bits)
    assert len(names) == MAX_EXPLORED == len({name[7] for name in names})
    assert sum("test_a" in name for name in names) == sum("kl" in name for name in names) == 4
    assert explored_after(lambda result: result) == []
    assert explored_after(lambda result: with_new_bits(result, derived={})) == []  # Turned off.
