import re

import pytest
import torch

from support.harness import EXAMPLES, REPOSITORY, ulpwatch


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    report = tmp_path_factory.mktemp("examples") / "r.json"
    flags = ("--device=cpu", "--explore=off")
    return ulpwatch(EXAMPLES, "check", *flags, to=report, env={"TRITON_INTERPRET": "1"})


def test_pytorchs_kernels_pass_but_for_two_real_losses(ran):
    results = [result for result in ran.report.results if result.check == "pytorch_op"]
    assert len({result.params["name"] for result in results}) >= 25
    assert {(*r.params.values(), r.status) for r in results if r.status != "pass"} == {
        (name, dtype, "known")
        for name in ("logsumexp", "layer_norm")
        for dtype in ("float16", "bfloat16")
    }
    assert all(any(o.name.startswith("grad of") for o in r.outputs) for r in results)


def test_the_loss_in_layer_norm_is_real():
    rows, bias = 2**16, torch.zeros(8, dtype=torch.bfloat16, requires_grad=True)
    x = torch.randn(rows, 8, dtype=torch.bfloat16)
    torch.nn.functional.layer_norm(x, (8,), torch.ones_like(bias), bias).sum().backward()
    assert bias.grad.max() <= 256 * torch.get_num_threads()  # It should be `rows`.


def test_the_loss_in_logsumexp_is_real():
    x = torch.full((2,), 256.0, dtype=torch.bfloat16, requires_grad=True)
    x.logsumexp(0).backward()
    assert x.grad.tolist() == [1, 1]  # It should be a half each.


def test_the_four_real_faults_are_found(ran):
    # FBGEMM's backward reads memory that it never wrote, so it gives a wrong gradient or crashes.
    # That memory also sets the length of the gradient of `weights`, its argument 3.
    fbgemm = ran["fbgemm_permute_with_repeats"]
    assert fbgemm.status in ("fail", "crash")
    symptoms = ("grad of weights", "in backward", "returned an invalid gradient at index 3")
    assert any(symptom in fbgemm.reason for symptom in symptoms)
    assert ran["fused_sgd_in_bf16"].faults[0] == "output"
    for case in ("remainder_of_large_floats", "clamped_swiglu"):
        assert ran[case].status == "pass"
        assert ran[case, "compile"].reason.endswith("(from Inductor)")


def test_a_triton_kernel_runs_in_the_interpreter(ran):
    result = ran["triton_softmax[dtype=float16]"]
    assert (result.status, result.probes["opcheck"]) == ("pass", "pass")


def test_a_classifier_trains_on_executorch(ran):
    result = ran["classifier", "executorch"]
    assert (result.status, len(result.outputs)) == ("pass", 10 * 5)
    assert result.outputs[-1].name == "state linear.bias (step 10)"
    assert max(output.rms for output in result.outputs) < 4


def test_the_failures_that_the_docs_quote_are_what_it_prints(ran):
    def without_numbers(line):  # The last digits of random inputs depend on the processor.
        return re.sub(r"-?\d[\d.,e+]*", "N", " ".join(line.split()))

    printed = set(map(without_numbers, ran.out.splitlines()))
    quoted = re.findall(r"(?s)```text\n(FAIL.*?)```", (REPOSITORY / "docs/failures.md").read_text())
    lines = [line for block in quoted for line in block.splitlines() if "|" not in line]
    assert lines and set(map(without_numbers, lines)) - printed == set()
    output = ran["row_sum[dtype=bfloat16]"].outputs[0]
    assert (output.rms, output.plain.rms, output.budget) == pytest.approx((2.72, 0.29, 1.16), 0.05)
    assert "no fake impl registered" in ran["scale", "compile"].reason
    assert "drop the mode from `modes`" in ran["scale", "compile"].reason
