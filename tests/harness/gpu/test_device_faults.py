"""A stand-in for a GPU faults as CUDA does: silently at first, and then at every call."""

import pytest
import torch

from support.harness import ulpwatch, write_suite
from ulpwatch.engine.device_faults import DeviceFault, watching

SUITE = """
    from ulpwatch.engine import environment

    faults = []

    def synchronize(device):
        if faults:
            raise torch.AcceleratorError(f"CUDA error: {faults[0]}\\nSearch for it in the docs.")

    environment.synchronize = synchronize

    def doubling(is_faulty, fault, then=lambda: None):
        def op(x):
            synchronize(x.device)
            if is_faulty(x):
                faults.append(fault)
                then()
            return 2 * x
        return Case(op, lambda x: 2 * x, (torch.randn(8, 64, requires_grad=True),))

    def refuse():
        raise ValueError("x must be contiguous")

    @check
    def misaligned():
        return doubling(lambda x: x.data_ptr() % 16, "misaligned address")

    @check
    def innocent():
        return Case(lambda x: synchronize(x.device) or x + 1, lambda x: x + 1, (torch.ones(()),))

    @check
    def looks_like_a_refusal():
        return doubling(lambda x: not x.is_contiguous(), "device-side assert triggered", refuse)

    @check
    def in_backward():
        def op(x):
            y = 2 * x
            y.register_hook(lambda _: faults.append("an illegal memory access was encountered"))
            return y
        return Case(op, lambda x: 2 * x, (torch.randn(8, requires_grad=True),))

    @check
    def at_odd_sizes():
        return doubling(lambda x: x.dim() == 2 and x.shape[1] % 2, "unspecified launch failure")
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    root = tmp_path_factory.mktemp("faults")
    return ulpwatch(root, "check", write_suite(root / "s.py", SUITE), "--mode=eager", to=root / "r")


def test_a_fault_names_its_probe_and_input_and_keeps_the_figures(ran):
    result = ran["misaligned"]
    assert (result.status, result.reason) == (
        "crash",
        "caused a device fault (misaligned address) in the layout probe, with x off its alignment",
    )
    assert [output.name for output in result.outputs] == ["output", "grad of x"]
    assert result.probes["gradients"] == "pass"
    assert "AcceleratorError" in result.traceback


def test_the_next_case_gets_a_sound_context(ran):
    assert (ran["innocent"].status, ran["innocent"].flaky) == ("pass", False)


def test_an_exception_after_a_fault_is_no_refusal(ran):
    result = ran["looks_like_a_refusal"]
    assert result.status == "crash"
    assert result.reason.endswith("assert triggered) in the layout probe, with x transposed")


def test_forward_and_backward_are_told_apart(ran):
    assert ran["in_backward"].reason.endswith("(an illegal memory access) in backward")


def test_a_fault_on_a_derived_input_is_a_finding(ran):
    [finding] = ran["at_odd_sizes"].findings
    assert "device fault (unspecified launch failure) in forward" in finding.reason
    assert finding.input.startswith("size x[")


@pytest.mark.parametrize(
    ("message", "raised"),
    [
        ("CUDA error: invalid configuration argument", DeviceFault),
        ("CUDA error: too many resources requested for launch", DeviceFault),
        ("Triton Error [CUDA]: invalid argument", DeviceFault),
        ("CUDA out of memory. Tried to allocate 2 GiB", RuntimeError),
        ("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling cublasLtMatmul", RuntimeError),
        ("CUDA error: operation failed due to a previous error during capture", RuntimeError),
        ("my_CUDA_op: invalid argument: dim must be 0", RuntimeError),
    ],
)
def test_a_failed_launch_is_a_fault_and_a_refusal_is_not(message, raised):
    with pytest.raises(raised), watching(torch.device("cpu")):
        raise RuntimeError(message)
