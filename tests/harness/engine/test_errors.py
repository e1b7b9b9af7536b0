import pytest

from ulpwatch.engine.errors import summary, trace

OWN = "frame #2: segment_csr(at::Tensor) + 0x1f (0x7f00 in /env/my_ops/_ops.so)"
MESSAGE = "\n".join(
    [
        "Cannot call numel()",
        "Exception raised from numel at TensorImpl.cpp:340 (most recent call first):",
        OWN,
        "<omitting python frames>",
        *["frame #9: <unknown function> + 0xb1 (0x7f01 in /env/torch/lib/libtorch_cpu.so)"] * 90,
    ]
)
CALL = "call_function my_ops.segment(*(" + "FakeTensor(..., size=(9, 64)), " * 20 + "None), **{})"


@pytest.mark.parametrize("message", [MESSAGE, f"{CALL}: got RuntimeError({MESSAGE!r})"])
def test_torchs_own_frames_and_fake_arguments_do_not_bury_the_cause(message):
    with pytest.raises(RuntimeError) as raised:
        raise RuntimeError(message)
    assert summary(raised.value).endswith("Cannot call numel()")
    text = trace(raised.value)
    assert text.startswith("Traceback") and OWN in text and "libtorch" not in text
