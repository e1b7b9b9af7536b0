"""Which kernels the checks and the tests are seen to call, and what a comparison makes of it."""

import os
import shutil
import subprocess
import sysconfig

import pytest

from support.harness import REPOSITORY, ulpwatch, write_suite
from ulpwatch.impact.coverage import coverage

OPS = """
import torch, triton, triton.language as tl
from toy import _native

@triton.jit
def twice(x):
    return 2 * x

@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n"])})
@triton.autotune([triton.Config({})], key=[])
@triton.jit
def forward(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, twice(tl.load(x + at, mask=at < n)), mask=at < n)

@triton.jit
def backward(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        forward[(1,)](x.contiguous(), out := x.new_empty(x.shape), x.numel())
        return out

    @staticmethod
    def backward(ctx, x):
        backward[(1,)](x.contiguous(), out := x.new_empty(x.shape), x.numel(), 64)
        return out

@torch.library.custom_op("toy::negate", mutates_args=())
def negate(x: torch.Tensor) -> torch.Tensor:
    return _native.negative(x.contiguous())

negate.register_fake(lambda x: x.new_empty(x.shape))
torch.library.define("toy::idle", "(Tensor x) -> Tensor")

# The compiler's own class, in place of the interpreter's. These functions' Python never runs.
@triton.JITFunction
def compiled(x, BLOCK: tl.constexpr): ...

@triton.JITFunction
def traced(x): ...

@triton.JITFunction
def warmed(x): ...

SPILLS = 0
"""
SUITE = """
    from toy import ops

    @check
    def negate():
        return Case(ops.negate, torch.neg, args=(torch.randn(8),))
"""
TEST = """
import pytest, torch

def test_double():
    from toy.ops import Double

    x = torch.randn(8, requires_grad=True)
    Double.apply(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.full([8], 2.0))

def test_without_the_interpreter():
    import triton
    from types import SimpleNamespace
    from torch.fx.experimental.proxy_tensor import make_fx
    from toy import ops

    # It stands in for the launch on a GPU, and for the tuning.
    ops.compiled.run = lambda *args, **kwargs: SimpleNamespace(n_regs=255, n_spills=ops.SPILLS)
    configs = [triton.Config({"BLOCK": size}, num_stages=2) for size in (32, 64)]
    tuner = triton.autotune(configs, key=[])(ops.compiled)
    tuner.cache[("torch.float32",)] = configs[1]
    tuner[(1,)](torch.ones(8))
    with pytest.raises(RuntimeError, match="active driver"):
        ops.warmed.warmup(torch.float32, grid=(1,))
    launch = torch.library.wrap_triton(ops.traced)[(1,)]
    make_fx(lambda x: launch(x), tracing_mode="fake")(torch.ones(8))
"""
UNINTERPRETED = "test_toy.py::test_without_the_interpreter"
CONFIG = 'suites = "s.py"\npytest = ["test_toy.py"]\nmodes = ["eager", "export"]\nexplore = "off"\n'


def check(root, *arguments):
    env = {"TRITON_INTERPRET": "1", "PYTHONPATH": f"{root}:{os.environ.get('PYTHONPATH', '')}"}
    return ulpwatch(root, "check", *arguments, to=root.parent / f"{len(arguments)}.json", env=env)


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    root = tmp_path_factory.mktemp("kernels") / "project"
    write_suite(root / "s.py", SUITE)
    files = {"toy/__init__.py": "", "toy/ops.py": OPS, "test_toy.py": TEST, "ulpwatch.toml": CONFIG}
    files["toy/never_imported.py"] = "import triton\n@triton.jit\ndef spare(x): ...\n"
    (root / "toy").mkdir()
    for name, text in files.items():
        (root / name).write_text(text)
    source = REPOSITORY / "tests/harness/calls/package/toy/_native.c"
    include = f"-I{sysconfig.get_path('include')}"
    build = ["cc", "-shared", "-fPIC", include, source, "-o", root / "toy/_native.so"]
    subprocess.run(build, check=True)
    return check(root)


def test_every_kind_of_call_is_seen_by_either_engine(before):
    report, test = before.report, {"test_toy.py": ("pytest",)}
    assert before.code == 0, before.out
    assert {one.name: one.checks for one in coverage(report.record, report.results)} == {
        "toy/never_imported.py::spare": {},
        "torch.ops.toy.idle": {},
        "torch.ops.toy.negate": {"negate": ("eager", "export")},
        "toy._native.negative": {"negate": ("eager", "export")},
        "toy/ops.py::Double.forward": test,
        "toy/ops.py::Double.backward": test,
        "toy/ops.py::forward": test,
        "toy/ops.py::backward": test,
        "toy/ops.py::twice": test,
        "toy/ops.py::compiled": test,
        "toy/ops.py::traced": test,
        "toy/ops.py::warmed": test,
    }
    reach = report.record.reaches[before[UNINTERPRETED, "pytest"].reach]
    assert {"toy/ops.py::compiled", "toy/ops.py::traced"} <= set(reach.code)


def test_a_fallback_with_the_same_bits_a_spill_and_an_unreached_change_are_named(before):
    root = before.path.parent / "project"
    shutil.rmtree(root / "toy/__pycache__", ignore_errors=True)
    launch = "backward[(1,)](x.contiguous(), out := x.new_empty(x.shape), x.numel(), 64)"
    (root / "toy/ops.py").write_text(OPS.replace(launch, "out = 2 * x").replace("S = 0", "S = 6"))
    (root / "toy/never_imported.py").write_text("import triton\n@triton.jit\ndef spare(y): ...\n")
    after = check(root, f"--baseline={before.path}")
    assert after.code == 0
    assert [(note.kind, note.kernel, note.case) for note in after.report.kernel_notes] == [
        ("not called", "toy/ops.py::backward", "test_toy.py::test_double"),
        ("spills", "toy/ops.py::compiled with BLOCK=64,num_warps=4,num_stages=2", UNINTERPRETED),
        ("unreached", "toy/never_imported.py::spare", ""),
    ]
    assert "toy/ops.py::backward, for test_toy.py::test_double in pytest" in after.out
    assert "0 → 24 bytes" in after.out
    assert "toy/never_imported.py::spare" in after.out
