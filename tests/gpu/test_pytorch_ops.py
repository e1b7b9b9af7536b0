from support.gpu import SUITES, on_the_gpu
from support.harness import EXAMPLES
from ulpwatch.report import FAILING

FLAGS = ("--mode=eager", "--explore=off", "--jobs=4")


def test_a_failure_is_a_real_fault_of_attention_or_names_its_declaration(tmp_path):
    ran = on_the_gpu(SUITES, "check", "pytorch_ops.py", *FLAGS, to=tmp_path / "r.json")
    assert len(ran.report.results) == 24
    for result in ran.report.results:
        assert "harness" not in result.faults, result.reason
        if result.status in FAILING and result.check != "attention":
            said = " ".join((result.reason, *result.notes))
            assert "nondeterministic=True" in said or "computes_in=" in said, said


def test_the_examples_pass(tmp_path):
    suites = ("pytorch_ops.py", "triton_softmax.py")
    ran = on_the_gpu(EXAMPLES, "check", *suites, *FLAGS, to=tmp_path / "r.json")
    assert ran.code == 0, ran.out
