import pytest

from support.harness import SUITES, ulpwatch, write_suite

EXPORTS = ["export", "export_strict", "joint"]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modes")
    return ulpwatch(folder, "check", SUITES / "traced.py", "--explore=off", to=folder / "r.json")


def names(result):
    return [output.name for output in result.outputs]


@pytest.mark.parametrize("case", ["dynamic_rows", "jagged"])
@pytest.mark.parametrize("mode", ["compile", *EXPORTS])
def test_forward_and_backward_replay_at_other_sizes(ran, case, mode):
    result = ran[case, mode]
    assert result.status == "pass", result.reason
    assert names(result)[0] == "output"
    assert names(result)[1].startswith("grad of")
    assert result.compile_seconds > 0


def test_aoti_replays_forward_at_every_size(ran):
    result = ran["dynamic_rows", "aoti"]
    assert (result.status, names(result)) == ("pass", ["output"]), result.reason
    assert result.outputs[0].count == (1 + 40 + 33) * 200 * 8


@pytest.mark.parametrize("mode", EXPORTS)
def test_every_value_of_a_scalar_runs(ran, mode):
    assert ran["scalar", mode].status == "pass"
    assert ran["scalar", mode].outputs[0].count == 4 * 3000


@pytest.mark.parametrize("mode", EXPORTS)
def test_state_is_compared(ran, mode):
    result = ran["stateful", mode]
    assert result.status == "pass", result.reason
    assert {"grad of weight", "state running_var"} <= set(names(result))
    assert ("state weight (step 3)" in names(result)) == (mode == "joint")


def test_a_mutated_argument_is_compared(ran):
    for mode in ("export", "export_strict"):
        assert (ran["in_place", mode].status, names(ran["in_place", mode])) == (
            "pass",
            ["argument x"],
        )


def test_a_mode_that_cannot_apply_says_why(ran):
    assert ran["in_place", "joint"].status == "unsupported"
    assert "no output requires a gradient" in ran["in_place", "joint"].reason
    assert ran["dynamic_rows", "executorch"].status == "unsupported"
    assert "no kernel for traced::cube" in ran["dynamic_rows", "executorch"].reason


@pytest.mark.parametrize("mode", ["export", "joint"])
def test_a_specialised_size_fails(ran, mode):
    assert ran["specialised", mode].status == "fail"
    assert "specialised" in ran["specialised", mode].reason
    assert mode == "joint" or "dimension 0 of x" in ran["specialised", mode].reason


def test_a_recompile_for_a_size_fails(ran):
    assert ran["branches", "compile"].reason.startswith("Dynamo: it recompiles at rows=33")


@pytest.mark.parametrize(
    ("layer", "start"),
    [
        ("break", "Dynamo failed at a graph break"),
        ("dynamo", "Dynamo failed"),
        ("autograd", "AOTAutograd failed"),
        ("inductor", "Inductor failed"),
    ],
)
def test_a_compile_failure_names_its_layer(ran, layer, start):
    assert ran[f"fails_in[layer={layer}]", "compile"].reason.startswith(start)


@pytest.mark.parametrize("mode", ["joint", "executorch"])
def test_a_wrong_gradient_is_caught_in_the_joint_graph(ran, mode):
    assert ran["planted_gradient", mode].reason.startswith("grad of linear.weight: rms error")


def test_export_says_that_it_left_a_python_backward_out(ran):
    result = ran["planted_gradient", "export"]
    assert (result.status, names(result)) == ("pass", ["output"])
    assert result.notes == ("forward only: export drops the backward of an autograd.Function",)


def test_a_warm_cache_does_not_hide_a_new_backward_formula(tmp_path):
    suite = """
        @torch.library.custom_op("stale::double", mutates_args=())
        def double(x: torch.Tensor) -> torch.Tensor:
            return 2 * x

        double.register_fake(torch.empty_like)
        double.register_autograd(lambda ctx, g: FACTOR * g)

        @check()
        def doubled():
            return Case(double, lambda x: 2 * x, args=(torch.randn(9000, requires_grad=True),))
    """
    reasons = []
    for factor in "23":
        write_suite(tmp_path / "suite.py", suite.replace("FACTOR", factor))
        ran = ulpwatch(tmp_path, "check", "suite.py", "--mode", "compile", to=tmp_path / "r.json")
        reasons.append(ran["doubled", "compile"].reason)
    assert reasons[0] == ""
    assert reasons[1].startswith("grad of x: rms error")
    assert reasons[1].endswith("(in eager too)")
