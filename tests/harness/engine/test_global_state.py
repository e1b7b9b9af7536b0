"""Torch's settings and the process's variables, as suites and their cases change them."""

import json

import pytest

from support.harness import ulpwatch, write_suite
from ulpwatch.engine.variables import Variables

HELPER = """
    import json
    from operator import attrgetter

    torch.backends.cudnn.deterministic = True
    WATCHED = (
        "cuda.matmul.fp32_precision cudnn.conv.fp32_precision mkldnn.matmul.fp32_precision "
        "cudnn.benchmark cudnn.deterministic mkldnn.enabled "
        "cuda.matmul.allow_bf16_reduced_precision_reduction"
    )

    def state():
        import torch._inductor.config as inductor
        return {name: attrgetter(name)(torch.backends) for name in WATCHED.split()} | {
            "flash": torch.backends.cuda.flash_sdp_enabled(),
            "device": torch.empty(0).device.type,
            "dtype": str(torch.empty(0).dtype),
            "autocast": torch.is_autocast_enabled("cpu"),
            "anomaly": torch.is_anomaly_enabled(),
            "subnormal": bool(torch.tensor(1e-40, dtype=torch.float32, device="cpu") * 2),
            "casts": inductor.emulate_precision_casts,
        }

    def case(name, **options):
        with open(f"{name}.json", "w") as file:
            json.dump(state(), file)
        x = torch.randn(4, 8, dtype=torch.float32, device="cpu", requires_grad=True)
        return Case(torch.sin, torch.sin, (x,), **options)
"""
FIRST = """
    from _helper import case

    @check
    def before():
        return case("before")

    @check
    def changing():
        import torch._inductor.config as inductor
        inductor.emulate_precision_casts = True
        torch.set_float32_matmul_precision("medium")
        torch.backends.cudnn.allow_tf32 = torch.backends.mkldnn.enabled = False
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = True, False
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        torch.backends.cuda.enable_flash_sdp(False)
        torch.set_default_device("meta")
        torch.set_default_dtype(torch.bfloat16)
        torch.set_autocast_enabled("cpu", True)
        torch.autograd.set_detect_anomaly(True)
        torch.set_flush_denormal(True)
        return case("changing", skip_probes=["nan"])

    @check
    def after():
        assert torch.backends.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == "highest"
        return case("after")
"""
OTHER = """
    {}
    from _helper import case

    @check
    def {name}():
        return case("{name}")
"""


def test_a_setting_holds_only_for_the_case_or_the_suite_that_made_it(tmp_path):
    write_suite(tmp_path / "_helper.py", HELPER)
    write_suite(tmp_path / "a.py", FIRST)
    tf32 = 'torch.backends.cuda.matmul.fp32_precision = "tf32"'
    write_suite(tmp_path / "b.py", OTHER.format(tf32, name="own"))
    write_suite(tmp_path / "c.py", OTHER.format("", name="last"))
    flags = ("--mode=eager", "--explore=off")
    ran = ulpwatch(tmp_path, "check", "a.py", "b.py", "c.py", *flags, to=tmp_path / "report")
    assert [(r.status, r.flaky) for r in ran.report.results] == [("pass", False)] * 5, ran.out

    seen = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    before = seen["before"]
    assert before["cudnn.deterministic"]
    assert [name for name in before if seen["changing"][name] == before[name]] == []
    assert seen["after"] == seen["last"] == before
    assert seen["own"] == before | {"cuda.matmul.fp32_precision": "tf32"}


TWO_THREADS = {"OMP_NUM_THREADS": "2"}
INTERPRETED = """
import os
os.environ["TRITON_INTERPRET"] = "1"
os.environ["KERNEL_FLAGS"] = os.environ.get("KERNEL_FLAGS", "") + "0"
os.environ["OMP_NUM_THREADS"] = "1"
import torch, triton, triton.language as tl
from ulpwatch import Case, check

@triton.jit
def add_up(x, out, N: tl.constexpr):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, N))))

def total(x):
    assert (os.environ["KERNEL_FLAGS"], torch.get_num_threads()) == ("0", 1)
    out = x.new_empty(())
    add_up[(1,)](x.contiguous(), out, 8)
    return out
"""


@pytest.mark.parametrize(
    ("config", "body"),
    [
        (
            'suites = "test_it.py"\nmodes = "eager"',
            "@check\ndef it():\n    return Case(total, torch.sum, (torch.rand(8),))",
        ),
        ('pytest = ["test_it.py"]', "def test_it():\n    assert total(torch.ones(8)) == 8"),
    ],
    ids=["suite", "pytest"],
)
def test_a_variable_at_the_top_counts_as_set_before_torch_and_triton(tmp_path, config, body):
    (tmp_path / "ulpwatch.toml").write_text(config)
    (tmp_path / "test_it.py").write_text(INTERPRETED + body)
    ran = ulpwatch(tmp_path, "check", "--explore=off", to=tmp_path / "report", env=TWO_THREADS)
    assert [result.status for result in ran.report.results] == ["pass"], ran.out


def test_a_variable_of_a_library_that_torch_does_not_import_needs_no_fresh_start(monkeypatch):
    variables = Variables()
    variables.leave_to_suites()
    monkeypatch.setenv("HF_HOME", "elsewhere")
    monkeypatch.setenv("SOME_OTHER", "1")
    assert variables.set_too_late() == {"SOME_OTHER": "1"}
