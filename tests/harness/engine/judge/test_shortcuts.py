"""Whatever spares work must hide nothing: remembered spreads, the strict tier, and subsamples."""

import pytest
import torch

from support.engine import changed, measure
from ulpwatch import Case
from ulpwatch.engine.reference import subsample


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    return tmp_path / "ulpwatch-spreads"


def helper(x):
    return x.sum(-1)


def sums(calls=None, reference=lambda x: helper(x)):
    def counted(x):
        if calls is not None:
            calls.append(x.dtype)
        return reference(x)

    return lambda: Case(lambda x: x.flip(-1).sum(-1), counted, (torch.randn(3000, 8),))


def test_remembered_spreads_spare_the_reference_and_change_no_figure(cache):
    cold, warm, damaged = [], [], []
    first = measure(sums(cold))
    assert measure(sums(warm)) == first
    assert len(cold) - len(warm) == 7 * 3  # Perturbations, and draws.
    for entry in cache.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    assert (measure(sums(damaged)), damaged) == (first, cold)


def ill_conditioned(x):
    """It is the sum on inputs that fp32 holds, and moves a thousand times as far beside them."""
    mantissa, exponent = torch.frexp(x)
    nearest = (mantissa * 2**24 + 0.5).floor().ldexp(exponent - 24)
    return (x + 1000 * (x - nearest) * (x.dtype == torch.float64)).sum(-1)


@pytest.mark.parametrize("change", ["reference", "helper", "torch"])
def test_a_change_to_the_reference_its_helper_or_torch_is_noticed(monkeypatch, tmp_path, change):
    def make(calls):
        return sums(calls, ill_conditioned) if change == "reference" else sums(calls)

    measure(sums())
    if change == "helper":
        monkeypatch.setitem(globals(), "helper", lambda x: x.sum(-1) * (1 + 1e-9))
    if change == "torch":
        monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.99.0"))
    warm, cold = [], []
    found = measure(make(warm))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "empty"))
    assert (measure(make(cold)), cold) == (found, warm)


def test_a_probe_that_is_plainly_right_gets_no_full_spread():
    calls = []

    def make():
        x = torch.randn(100, 100, requires_grad=True)
        others = ("repeat", "nan", "magnitude")
        return Case(torch.tanh, lambda x: calls.append(0) or x.tanh(), (x,), skip_probes=others)

    assert measure(make).probes["gradients"] == "pass"
    assert len(calls) == 1 + 3 * 11 + 4


@pytest.fixture
def small_limits(monkeypatch):
    for name, value in {"LARGE": 2**14, "EVEN": 2**12, "WORST": 2**8, "PIECE": 2**13}.items():
        monkeypatch.setattr(subsample, name, value)


def large(fault=lambda y: y, dtype=torch.bfloat16, **options):
    def plain(x):
        return (x.float() * x.float().sigmoid()).to(dtype)

    def make():
        x = torch.randn(256, 256, dtype=dtype, requires_grad=True)
        return Case(lambda x: fault(torch.nn.functional.silu(x)), plain, (x,), **options)

    return make


def one_element(value):
    def fault(y):
        y = y.clone()
        y.data[201, 77] = value(y.data[201, 77])
        return y

    return fault


@pytest.mark.usefixtures("small_limits")
class TestSubsamples:
    def test_their_figures_are_those_of_the_whole(self, monkeypatch):
        some = measure(large())
        monkeypatch.undo()
        for ours, whole in zip(some.outputs, measure(large()).outputs, strict=True):
            assert (some.status, ours.digest) == ("pass", whole.digest)
            assert ours.count < whole.count / 8
            assert ours.rms == pytest.approx(whole.rms, rel=0.05)
            assert ours.detail.shape == whole.detail.shape

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
    @pytest.mark.parametrize("value", [lambda y: y + 1, lambda y: torch.nan])
    def test_one_wrong_element_is_found(self, dtype, value):
        measured = measure(large(one_element(value), dtype))
        assert "element [201, 77]" in measured.reason
        assert measured.outputs[0].detail.index == (201, 77)

    def test_a_loss_is_a_regression_and_no_new_baseline(self):
        def truncated(y):
            return y + (y.data.view(torch.int16) & -2).view(y.dtype) - y.data

        assert changed(large(), large(truncated)).change == "regressed"

    def test_an_approximation_keeps_its_channels(self):
        def noisy(y, bad=1.0):
            scale = torch.ones(256).index_fill(0, torch.tensor(9), bad)
            return y + 0.005 * scale * torch.sin(1e4 * y.detach())

        declared = {"dtype": torch.float32, "approximate": 0.02}
        assert measure(large(noisy, **declared)).status == "pass"
        assert "[:, 9] is off" in measure(large(lambda y: noisy(y, 12.0), **declared)).reason
