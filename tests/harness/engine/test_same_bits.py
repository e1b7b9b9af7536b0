"""After a native library has changed, the shortcuts must give what a full run gives."""

import ctypes
import subprocess
from collections import Counter
from dataclasses import replace

import pytest
import torch

from support.engine import Engine, explored, measure
from support.harness import ulpwatch, write_suite
from support.requirements import require
from ulpwatch import Case
from ulpwatch.engine.same_bits.libraries import Libraries
from ulpwatch.protocol.suites import Earlier

NAME = "libtwice.so"
SOURCE = """
int version(void) { return VERSION; }
long gap(long n) { return GAP; }
float factor(long n) { return FACTOR; }
void twice(const float* x, long stride, float* out, long out_stride, long n) {
  for (long i = 0; i < END; ++i) out[i * out_stride] = 2 * x[i * STRIDE];
}
"""
RIGHT = {"VERSION": "1", "GAP": "1", "FACTOR": "2", "END": "n", "STRIDE": "stride"}
loaded, counts = [], Counter()


def build(folder, **changes):
    macros = [f"-D{name}={value}" for name, value in (RIGHT | changes).items()]
    command = [require("cc"), "-shared", "-fPIC", *macros, "-xc", "-", "-o", folder / NAME]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return folder / NAME


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def load(**changes):
        loaded[:] = [ctypes.CDLL(build(tmp_path_factory.mktemp("library"), **changes))]
        loaded[0].factor.restype = ctypes.c_float

    return load


def kernel(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_strided(x.shape, (loaded[0].gap(len(x)),))
    places = (x.data_ptr(), x.stride(0), out.data_ptr(), out.stride(0), len(x))
    loaded[0].twice(*map(ctypes.c_long, places))
    return out


def define(name, fake=lambda x: x.new_empty(x.shape)):
    op = torch.library.custom_op(f"same_bits::{name}", kernel, mutates_args=())
    op.register_fake(fake)
    return op


twice, twice_too = define("twice"), define("twice_too")
with_a_native_fake = define("native_fake", lambda x: x.new_empty(len(x) + loaded[0].gap(0) - 1))


def plain(x):
    counts["reference"] += 1
    return 2 * x


def case(op=twice, reference=plain):
    return lambda: Case(op, reference, (torch.randn(64),))


def explore(make, earlier=None):
    return explored(Engine(make, only="size"), earlier)


def as_earlier(old):
    assert old.status == "pass", old.reason
    return Earlier(old.bits, old.outputs, old.stress, (NAME,))


@pytest.fixture(scope="module")
def first(load):
    load()
    return explore(case())


def test_only_code_that_runs_counts_as_run(load):
    load()
    libraries = Libraries([NAME])
    libraries.forget()
    torch.randn(8).sum()
    assert not libraries.have_run()
    assert loaded[0].version() == 1
    assert libraries.have_run()


def test_the_same_bits_keep_their_verdict_with_no_judge_and_no_tracing(load, first, monkeypatch):
    load(VERSION=2)
    counts.clear()
    explore(case())
    in_full, opcheck = counts.pop("reference"), torch.library.opcheck

    def counting(*args, test_utils):
        counts[test_utils] += 1
        return opcheck(*args, test_utils=test_utils)

    monkeypatch.setattr(torch.library, "opcheck", counting)
    assert explore(case(), as_earlier(first)) == replace(first, same_bits=True)
    assert counts["reference"] < in_full / 5
    assert (counts["test_schema"], counts["test_aot_dispatch_dynamic"]) == (1, 0)


@pytest.mark.parametrize(
    ("change", "where", "words"),
    [
        ({"END": "(n == 33 ? 32 : n)"}, "size x[0]=33", "nan"),
        ({"END": "(n == 17 ? 18 : n)"}, "size x[0]=17", "writes past the end"),
        ({"GAP": "(n == 257 ? 2 : 1)"}, "size x[0]=257", "test_faketensor"),
        ({"STRIDE": "1"}, "layout with x sliced with a step", "layout probe"),
    ],
)
def test_a_fault_that_spares_the_ordinary_call_is_found(load, first, change, where, words):
    load(**change)
    found = explore(case(), as_earlier(first))
    assert found.same_bits
    assert (found.derived | found.probed)[where] == "wrong"
    assert words in " ".join([found.reason, *(one.reason for one in found.findings)]).lower()
    assert replace(found, same_bits=False) == explore(case())


def test_other_bits_are_judged(load, first):
    load(STRIDE="0")
    found = measure(case(), earlier=as_earlier(first))
    assert (found.status, found.same_bits, found.bits) == ("fail", False, None)


def test_a_reference_that_runs_the_library_is_asked_again(load):
    make = case(reference=lambda x: x * loaded[0].factor(len(x)))
    load()
    earlier = as_earlier(explore(make))
    load(FACTOR="(n == 33 ? 3 : 2)")
    assert explore(make, earlier).derived["size x[0]=33"] == "wrong"


def test_a_graph_is_traced_again_only_if_its_kernel_gives_other_bits(load, monkeypatch):
    load()
    old = measure(case(), "export")
    load(END="(n - 1)")
    assert measure(case(), "export", earlier=as_earlier(old)).status == "fail"
    load(VERSION=2)
    monkeypatch.delattr(torch.export, "export")
    again = measure(case(), "export", earlier=as_earlier(old))
    assert again == replace(old, same_bits=True, compile_seconds=None)


@pytest.mark.parametrize("op", [with_a_native_fake, lambda x: twice(x * loaded[0].gap(0))])
def test_a_trace_that_runs_the_library_is_made_again(load, op):
    load()
    earlier = as_earlier(measure(case(op), "export"))
    again = measure(case(op), "export", earlier=earlier)
    assert (again.status, again.same_bits) == ("pass", False)


def test_an_op_that_is_registered_otherwise_is_traced_again(load):
    load()
    earlier = as_earlier(measure(case(), "export"))
    with torch.library._scoped_library("same_bits", "IMPL") as library:
        library.impl("twice", kernel, "CUDA")
        assert not measure(case(), "export", earlier=earlier).same_bits


def test_eager_calls_do_not_stand_for_a_graph_that_calls_another_kernel(load):
    load()
    found = measure(
        case(lambda x: (twice_too if torch.compiler.is_compiling() else twice)(x)), "export"
    )
    assert (found.status, found.bits) == ("pass", None)


SUITE = """
    import ctypes, json, pathlib

    library = ctypes.CDLL(str(pathlib.Path("libtwice.so").resolve()))
    factors = json.loads(pathlib.Path("factors.json").read_text())

    def op(x):
        out = torch.empty(len(x))
        library.twice(*map(ctypes.c_long, (x.data_ptr(), x.stride(0), out.data_ptr(), 1, len(x))))
        return out

    @check
    def twice():
        return Case(op, lambda x: x * factors.get(str(len(x)), 2), (torch.randn(64),))
"""


def test_the_command_spares_the_judge_only_if_nothing_but_a_library_changed(tmp_path):
    (root := tmp_path / "project").mkdir()
    write_suite(root / "suite.py", SUITE)
    (root / "ulpwatch.toml").write_text('suites = ["suite.py"]\nmodes = ["eager"]\n')
    (root / "factors.json").write_text("{}")
    build(root)
    baseline = ulpwatch(root, "check", to=tmp_path / "baseline.json")

    def check():
        return ulpwatch(root, "check", "--baseline", baseline.path, to=tmp_path / "report.json")

    build(root, END="(n == 33 ? 32 : n)")
    ran = check()
    assert (ran.code, ran["twice"].same_bits, ran["twice"].carried) == (1, True, False)
    assert ran["twice"].broken_input == "size x[0]=33"
    assert "the same bits as before" in ran.err

    build(root, VERSION=2)
    (root / "factors.json").write_text('{"17": 3}')
    assert check()["twice"].broken_input == "size x[0]=17"
