"""The calls that tests make into a package, before and after a commit that edits many ops."""

import shlex
import shutil
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from support.harness import ulpwatch
from ulpwatch.project.discovery import find_checkout
from ulpwatch.runner.rematch.run import run_rematch
from ulpwatch.runner.supervisor import Options
from ulpwatch.verdict.compare import compare_result
from ulpwatch.verdict.confirm import request_for
from ulpwatch.verdict.rematch_records import Request

MODES = ("--mode=pytest", "--mode=eager", "--mode=compile", "--mode=export")
EDITS = {
    "toy/__init__.py": {
        # Faults that no test shows.
        "_flat(upstream.contiguous())": "_flat(upstream)",
        "needs_input_grad[1]": "needs_input_grad[0]",
        "x.contiguous() * weight": "_flat(x) * weight",
        "torch.zeros(len(x) + 1": "torch.empty(len(x) + 1",
        "    _SCRATCH.zero_()\n": "",
        "else x * 1": "else x * 2",
        "else x + 0": "else x + 1",
        "x.stride(-1) == 2": "False",  # Each crash costs seconds.
        # A launcher gets another name and signature, and relies on its caller's dense input.
        "_launch_negate(x):\n    return _native.negative(x)": (
            "_launch(x, sign):\n    return _native.negative(_flat(x)) * sign"
        ),
        "return _launch_negate(x)": "return _launch(x, 1)",
    },
    "toy/tuned.py": {"tl.program_id(0) * BLOCK": "tl.program_id(0) * 32"},
    "toy/traced.py": {
        "return _triple(x) + 1": "return _triple(x) + (1 if x.sum() < 1e9 else 0)",
        "def triple(x):\n": (
            "def triple(x):\n    if torch.compiler.is_compiling():\n        return x\n"
        ),
        "x.new_empty(x.shape)": "x.new_empty(x.shape[::-1]).T",
    },
}


def check(root, *arguments):
    return ulpwatch(
        root, "check", "--memory-limit=4", *arguments, to=root / f"{len(arguments)}.json"
    )


def calls(outcome):
    return {(r.check, r.mode): r for r in outcome.report.results if r.is_call}


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    root = shutil.copytree(Path(__file__).parent / "package", tmp_path_factory.mktemp("a") / "toy")
    include = f"-I{sysconfig.get_path('include')}"
    build = ["cc", "-shared", "-fPIC", include, "_native.c", "-o", "_native.so"]
    subprocess.run(build, cwd=root / "toy", check=True)
    return check(root, *MODES)


@pytest.fixture(scope="module")
def after(before, tmp_path_factory):
    skipped = shutil.ignore_patterns("__pycache__")
    root = shutil.copytree(before.path.parent, tmp_path_factory.mktemp("b") / "toy", ignore=skipped)
    for file, edits in EDITS.items():
        text = (root / file).read_text()
        for old, new in edits.items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        (root / file).write_text(text)
    (root / "tests/test_new.py").write_text(
        "import torch, toy\n\n"
        "def test_cheaper():\n    toy.dropout(torch.randn(2, 4))\n\n"
        "def test_new_op():\n    toy.untested(torch.randn(4, 8))\n"
    )
    return check(root, *MODES, f"--baseline={before.path}")


def test_the_outermost_call_of_each_kind_of_kernel_becomes_a_case(before):
    ops = {op for op, _ in calls(before)}
    assert ops >= {"torch.ops.toy.triple", "toy.Square", "toy._native.negative", "toy.tuned.double"}
    assert ops >= {"toy.Scale.forward", "toy.Counter.step", "toy.negate", "toy.negate_twice"}
    assert not [op for op in ops if "_launch" in op or "_Product" in op or "wrapper" in op]
    assert calls(before)["toy.Scale.forward", "eager"].params == {
        "test": "tests/test_eager.py::test_scale[4]"
    }
    assert {result.status for result in calls(before).values()} == {"pass", "known"}


def test_what_never_worked_is_a_finding_or_a_gap_and_fails_nothing(before):
    assert before.code == 0
    found = {one.id: one for result in calls(before).values() for one in result.findings}
    # So random ops, sums in any order, in-place ops and out-parameters have none.
    assert set(found) == {"toy.ignores_strides: layout x", "toy.crashes_on_strides: layout x"}
    assert found["toy.ignores_strides: layout x"].summary == "wrong when x is transposed"
    assert found["toy.crashes_on_strides: layout x"].inputs == {
        "layout with x sliced with a step": "it crashed with SIGSEGV"
    }
    gap = calls(before)["toy.negate", "compile"]
    assert gap.status == "known"
    assert "graph break" in gap.reason
    assert "op that tests call" in before.out


def test_what_stops_working_regresses_and_nothing_else_does(after):
    wrong = {key: result for key, result in calls(after).items() if result.newly_wrong}
    lost = {key: {cause.part for cause in result.causes} for key, result in wrong.items()}
    opcheck = {"opcheck with test_faketensor on toy.triple.default"}
    assert lost == {
        ("toy.Scale.forward", "eager"): {
            "layout with x transposed",
            "gradients with the upstream gradient transposed",
            "gradients with x frozen",
        },
        ("toy.padded", "eager"): {"memory with fresh memory full of NaN"},
        ("toy.total", "eager"): {"repeat on the same call again"},
        ("toy.inference", "eager"): {"gradients under no_grad"},
        ("toy.evaluated", "eager"): {"gradients with x frozen"},
        ("toy.tuned.double", "eager"): {"autotune _double=BLOCK=16,num_warps=4,num_stages=3"},
        ("torch.ops.toy.triple", "eager"): opcheck,
        ("toy.traced.triple", "eager"): opcheck,
        ("toy.traced.triple", "compile"): {"as called"},
        ("toy.traced.triple", "export"): {"as called"},
        ("toy.traced.triple_and_add", "eager"): opcheck,
        ("toy.traced.triple_and_add", "compile"): {"the call"},
        ("toy.traced.triple_and_add", "export"): {"the call"},
    }
    assert after.code == 1
    assert not [r for r in after.report.results if r.node_id and r.newly_wrong]


def test_new_tests_and_renamed_launchers_raise_no_alarm(after):
    results = calls(after)
    assert results["toy.negate", "eager"].change == "same"
    assert results["toy.dropout", "eager"].params == {"test": "tests/test_new.py::test_cheaper"}
    assert results["toy.untested", "eager"].findings
    assert not [r.case for r in after.report.results if r.change == "removed" or r.gaps]


def test_a_command_shows_a_regression(after):
    regressed = calls(after)["toy.padded", "eager"]
    shown = check(after.path.parent, *shlex.split(regressed.command)[2:])
    [result] = shown.report.results
    assert (shown.code, result.key, result.status) == (1, regressed.key, "fail")
    assert "is nan" in result.reason
    assert "--input 'as called'" in calls(after)["toy.traced.triple_and_add", "compile"].command


def test_a_retry_gives_the_same_result_alone(before, after):
    first = calls(after)["toy.Scale.forward", "eager"]
    [retry] = (r for r in request_for(after.report, before.report).retries if r.case == first.case)
    checkout, request = find_checkout(after.path.parent, ()), Request((replace(retry, tries=1),))
    [again] = run_rematch(checkout, None, request, Options(device="cpu")).ours
    assert replace(again, seconds=first.seconds, reach=first.reach) == first.measurement


def test_an_edited_test_may_make_a_call_that_never_worked(before, after):
    key = "toy.traced.triple_and_add", "compile"
    edited = replace(calls(after)[key].measurement, definition="edited", inputs="edited")
    result = compare_result(edited, calls(before)[key])
    assert (result.newly_wrong, result.gaps) == (False, ("not compared",))
