from dataclasses import replace

import pytest

from support.records import calling, reaching, record_of
from support.reports import crashed, measured
from ulpwatch.impact.coverage import coverage
from ulpwatch.impact.kernel_notes import with_kernel_notes
from ulpwatch.reach import Registers
from ulpwatch.report import Kernel, KernelNote, Timing

OPS = """
    import torch, triton
    from numba import jit
    from triton import jit as kernel
    from pkg.maths import exp

    @triton.autotune([], key=[])
    @triton.jit
    def forward(x):
        return exp(x)

    @kernel
    def backward(x): ...

    @jit
    def of_numba(x): ...

    @torch.library.custom_op("pkg::norm", mutates_args=())
    def norm(x): ...

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x): ...
        @staticmethod
        def backward(ctx, x): ...

    class Layer(torch.nn.Module):
        def forward(self, x): ...
"""
MATHS = "import triton\n@triton.jit\ndef exp(x): ...\n@triton.jit\ndef log(x): ...\n"
FORWARD, BACKWARD, LOG = "pkg/ops.py::forward", "pkg/ops.py::backward", "pkg/maths.py::log"
OP, NATIVE = "torch.ops.pkg.norm", "torch.ops.pkg.scan"


def package(ops=OPS, maths=MATHS, more=(), **fields):
    registered = {OP: "pkg/ops.py::norm", NATIVE: "", "pkg._C.sort": ""} | dict.fromkeys(more, "")
    return record_of({"pkg/ops.py": ops, "pkg/maths.py": maths}, ops=registered, **fields)


def notes(before, after, now=None, results=None):
    """The config differs, which could explain any change."""
    was, result = results or (measured(), measured())
    old = reaching(package(circumstances={"the config": "earlier"}), (was, before))
    return list(with_kernel_notes(reaching(now or package(), (result, after)), old).kernel_notes)


def profiled(*names):
    kernels = tuple(Kernel(name, 1e-6, 1) for name in names)
    timings = {"forward kernels": Timing((1e-6,), 1e-6, kernels=kernels)} if names else {}
    return measured(kind="benchmark", timings=timings)


def test_every_kind_of_kernel_is_listed_with_what_reaches_it_and_the_unreached_come_first():
    ran = reaching(
        package(),
        (measured("a"), calling(OP, FORWARD, code=["pkg/ops.py::Norm.forward"])),
        (measured("a", mode="compile"), calling(OP)),
        (measured("skipped", status="unsupported"), calling(BACKWARD)),
        (profiled("pkg::sum<4>(float*)", "at::native::fill<int>", "Memset (Device)"), calling()),
        (profiled("forward"), calling(FORWARD)),
    )
    eager = ("eager",)
    assert [(x.name, x.kind, x.checks) for x in coverage(ran.record, ran.results)] == [
        ("pkg._C.sort", "extension", {}),
        (LOG, "Triton", {}),
        ("pkg/ops.py::Norm.backward", "autograd", {}),
        (BACKWARD, "Triton", {}),
        (NATIVE, "custom op", {}),
        ("pkg/maths.py::exp", "Triton", {"a": eager, "norm": eager}),
        ("pkg/ops.py::Norm.forward", "autograd", {"a": eager}),
        (FORWARD, "Triton", {"a": eager, "norm": eager}),
        ("pkg::sum", "CUDA", {"norm": eager}),
        (OP, "custom op", {"a": ("compile", "eager")}),
    ]


def test_a_changed_or_new_kernel_is_named_only_if_nothing_reaches_it():
    ops = OPS.replace("def norm(x)", "def norm(y)")
    now = package(ops, MATHS.replace("(x)", "(y)"), more=["torch.ops.pkg.new"])
    named = [KernelNote("unreached", name) for name in (LOG, "torch.ops.pkg.new", OP)]
    assert notes(calling(FORWARD), calling(FORWARD), now) == named

    old, new = (reaching(x, (measured(), calling(FORWARD))) for x in (package(), now))
    assert not with_kernel_notes(new, old, is_whole=False).kernel_notes
    assert not with_kernel_notes(replace(new, errors=("no import",)), old).kernel_notes
    assert not with_kernel_notes(new, replace(old, record=None)).kernel_notes
    # The changed helper `exp` may be why it crashed.
    assert list(with_kernel_notes(replace(new, results=(crashed(),)), old).kernel_notes) == named


WITHOUT_FORWARD = package(OPS.replace("def forward(x)", "def fused(x)"))


@pytest.mark.parametrize(
    ("before", "after", "now", "named"),
    [
        ([FORWARD], [], None, [FORWARD]),
        ([FORWARD, BACKWARD], [BACKWARD], None, [FORWARD]),
        ([OP, FORWARD], [OP], WITHOUT_FORWARD, [FORWARD]),
        ([NATIVE, FORWARD], [FORWARD], None, [NATIVE]),
        ([FORWARD], ["pkg/ops.py::fused"], WITHOUT_FORWARD, []),
        ([FORWARD], [NATIVE], None, []),
        ([FORWARD, BACKWARD], [BACKWARD], WITHOUT_FORWARD, []),
        ([OP, FORWARD], [FORWARD], None, []),
    ],
    ids=["all", "one", "deleted", "native", "renamed", "replaced", "merged", "unwrapped"],
)
def test_a_kernel_with_none_in_its_place_is_named(before, after, now, named):
    found = notes(calling(*before), calling(*after), now)
    assert [note.kernel for note in found if note.kind == "not called"] == named


def test_a_kernel_is_not_missed_where_the_result_did_other_work():
    both, one = calling(FORWARD, BACKWARD), calling(FORWARD)
    for old, new in [
        (measured(inputs="a"), measured(inputs="b")),
        (measured(), measured(status="unsupported")),
        (measured(derived={"size x[0]=4096": "right"}), measured()),
    ]:
        assert not notes(both, one, results=(old, new))
    old = reaching(package(), (measured("a"), both))
    new = reaching(package(), (measured("fills_a_cache"), both), (measured("a"), one))
    assert not with_kernel_notes(new, old).kernel_notes


def test_a_profile_shows_that_native_code_has_fallen_back():
    def named(*now):
        results = profiled("pkg::scan<8>(int*)"), profiled(*now)
        return [note.kernel for note in notes(calling(NATIVE), calling(NATIVE), results=results)]

    assert named("at::native::scan<int>(int*)", "sm90_xmma_gemm_bf16") == ["pkg::scan"]
    assert named("pkg::scan<16>(long*)") == named("pkg::other(int*)") == named() == []


def test_spills_are_named_if_they_are_new_or_much_larger():
    def changes(before, after, name=FORWARD):
        old, new = {FORWARD: Registers(before, 96)}, {name: Registers(after, 255)}
        found = notes(calling(FORWARD, registers=old), calling(FORWARD, registers=new))
        return [note.change for note in found]

    assert changes(0, 8) == ["0 → 8 bytes of local memory per thread, 96 → 255 registers"]
    assert changes(64, 128)
    assert not (changes(0, 0) or changes(64, 72) or changes(0, 8, f"{FORWARD} with BLOCK=64"))
