"""The experimental CUDA kernels, and calls that do not wait. They need a GPU or its stand-in."""

import copy
import os

import pytest
import torch

import ulpwatch_kernels as kernels

ON_THE_HOST = os.environ.get("SANITIZED_BACKEND") == "cuda"
DEVICE = "cpu" if ON_THE_HOST else "cuda"
pytestmark = pytest.mark.skipif(
    not (ON_THE_HOST or torch.cuda.is_available()), reason="there is no GPU"
)


@pytest.fixture(autouse=True)
def on_the_device():
    with torch.device(DEVICE):
        yield


@pytest.fixture
def both(monkeypatch):
    """Calls a function with the default kernels, and then with the experimental ones."""

    def call(function):
        for setting in "01":
            monkeypatch.setenv("ULPWATCH_KERNELS_EXPERIMENTAL", setting)
            yield function()

    return call


def lookups(widths, optimizer="rowwise_adagrad", dtype=torch.float32):
    """Row 0 of the first table has a long run, and row 1 one that is only just not."""
    tables = [(40, width) for width in widths]
    module = kernels.TableBatchedEmbedding(tables, None, "mean", optimizer, 0.5, dtype)
    module.weights.data.normal_()
    counts = [(0, 300), (1, 255), (7, 3), (39, 1)]
    hot = torch.tensor([row for row, count in counts for _ in range(count)])
    indices = torch.cat([hot[torch.randperm(len(hot))], torch.randint(40, (24 * len(widths[1:]),))])
    ends = [0, 100, 100, 400, len(hot), *range(len(hot) + 6, len(indices) + 1, 6)]
    inputs = indices, torch.tensor(ends), torch.rand(len(indices))
    return module, inputs, torch.randn(4, sum(widths)).to(dtype)


def step(module, inputs, upstream):
    out = module(*inputs)
    out.backward(upstream)
    return [out, *module.state_dict().values(), *filter(torch.is_tensor, [module.weights.grad])]


@pytest.mark.parametrize("optimizer", [None, "sgd", "rowwise_adagrad"])
@pytest.mark.parametrize(
    ("widths", "dtype"),
    [
        ((32, 8), torch.float32),
        ((300, 4, 37), torch.float32),
        ((8, 264), torch.bfloat16),
        ((16, 3), torch.float16),
    ],
)
def test_listed_runs_give_the_default_kernels_bits(both, widths, dtype, optimizer):
    module, *rest = lookups(widths, optimizer, dtype)
    default, listed = both(lambda: step(copy.deepcopy(module), *rest))
    torch.testing.assert_close(listed, default, rtol=0, atol=0)
    assert not torch.equal(listed[-1], torch.zeros_like(listed[-1]))


def test_listed_runs_write_nothing_after_a_bad_index(monkeypatch):
    monkeypatch.setenv("ULPWATCH_KERNELS_EXPERIMENTAL", "1")
    module, inputs, upstream = lookups((8, 8))
    out, before = module(*inputs), module.weights.detach().clone()
    inputs[0].data[5] = 40
    with pytest.raises(RuntimeError, match="index 40 at position 5"):
        out.backward(upstream)
    assert torch.equal(module.weights, before)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_the_scans_agree(both, dtype):
    x = torch.randint(-9, 99, (5000,), dtype=dtype)
    for sums in both(lambda: kernels.complete_cumsum(x)):
        assert torch.equal(sums, kernels.reference.complete_cumsum(x))


def test_a_scan_by_cub_reports_an_overflow_that_later_terms_undo(monkeypatch):
    monkeypatch.setenv("ULPWATCH_KERNELS_EXPERIMENTAL", "1")
    x = torch.zeros(5000, dtype=torch.int32)
    x[3000:3003] = torch.tensor([2**31 - 1, 1, -5])
    with pytest.raises(RuntimeError, match="overflows int32"):
        kernels.complete_cumsum(x)


def test_long_batches_of_lengths_agree(both):
    lengths = torch.randint(3, (3, 700))
    arguments = torch.tensor([2, 0, 2]), lengths, torch.randn(int(lengths.sum()))
    for permuted in both(lambda: kernels.permute_2d_sparse_data(*arguments)):
        torch.testing.assert_close(permuted, kernels.reference.permute_2d_sparse_data(*arguments))


def test_calls_that_do_not_wait_give_the_same_bits():
    module, *rest = lookups((8,) * 50)  # Their plan takes two launches to upload.
    waited = step(copy.deepcopy(module), *rest)
    with kernels.non_blocking():
        torch.testing.assert_close(step(module, *rest), waited, rtol=0, atol=0)
    kernels.raise_if_faulted(DEVICE)


def test_they_put_off_a_bad_index_and_leave_the_tables_alone():
    module, inputs, upstream = lookups((8, 8))
    inputs[0][5], before = -1, module.weights.detach().clone()
    with kernels.non_blocking():
        step(module, inputs, upstream)
    assert torch.equal(module.weights, before)
    with pytest.raises(RuntimeError, match="did not wait met an index out of range"):
        kernels.raise_if_faulted(DEVICE)
    kernels.raise_if_faulted(DEVICE)
    with pytest.raises(RuntimeError, match="index -1 at position 5"):
        module(*inputs)


@pytest.mark.skipif(not ON_THE_HOST, reason="a GPU captures for real, in the next test")
def test_nothing_waits_or_copies_from_the_host_during_a_capture(monkeypatch):
    module, *rest = lookups((8, 8))
    waited = step(copy.deepcopy(module), *rest)
    monkeypatch.setenv("STAND_IN_STREAM", "capturing")
    torch.testing.assert_close(step(module, *rest), waited, rtol=0, atol=0)
    assert kernels.permute_pooled_embs(torch.eye(2), [1, 1], [1, 0]).tolist() == [[0, 1], [1, 0]]
    with pytest.raises(RuntimeError, match="a CUDA graph cannot capture it"):
        kernels.permute_1d_sparse_data(torch.tensor([0]), torch.tensor([1]), torch.ones(1))


@pytest.mark.skipif(ON_THE_HOST, reason="the stand-in has no graphs")
def test_a_training_step_is_replayed_from_a_graph():
    module, *rest = lookups((32, 8))
    twin, graph = copy.deepcopy(module), torch.cuda.CUDAGraph()
    step(copy.deepcopy(module), *rest)
    with torch.cuda.graph(graph):
        replayed = step(module, *rest)
    for _ in range(2):
        graph.replay()
        torch.testing.assert_close(replayed, step(twin, *rest), rtol=0, atol=0)
