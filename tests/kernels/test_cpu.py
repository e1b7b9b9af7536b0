"""What is particular to the CPU kernels: instruction sets, threads, addresses and memory."""

import ctypes
import mmap
import sys

import pytest
import torch

from kernels.child import HERE, passing_tests, run
from kernels.problems import FLOATS, assert_same, offsets_of, small_integers
from ulpwatch_kernels import TableBatchedEmbedding, permute_2d_sparse_data, reference


@pytest.mark.parametrize("isa", ["avx2", "portable"])
def test_each_instruction_set_passes_the_embedding_tests(isa):
    if isa == "avx2" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("this processor has no AVX2")
    edge = f"{__file__}::test_a_row_at_the_edge_of_mapped_memory"
    assert passing_tests(HERE / "ops/test_embedding.py", edge, ULPWATCH_KERNELS_ISA=isa) > 100


def test_an_unknown_instruction_set_is_an_error():
    code = (
        "import torch, ulpwatch_kernels as k\n"
        "k.TableBatchedEmbedding([(1, 1)])(torch.tensor([0]), torch.tensor([0, 1]))"
    )
    with pytest.raises(AssertionError, match=r"ISA is 'sse9', but this processor runs .*portable"):
        run([sys.executable, "-c", code], ULPWATCH_KERNELS_ISA="sse9")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 2, 7, 19])
def test_a_row_at_the_edge_of_mapped_memory(dtype, width):
    """The sanitizer cannot see masked loads and stores, but a forbidden page can."""
    pages = torch.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype=torch.uint8)
    second = ctypes.c_void_p(pages.data_ptr() + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(second, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    module = TableBatchedEmbedding([(1, width)], optimizer="sgd", lr=1, dtype=dtype)
    module.weights.data = pages[: mmap.PAGESIZE].view(dtype)[-width:].fill_(3)
    weights = torch.ones(1, requires_grad=True)
    module(torch.tensor([0]), torch.tensor([0, 1]), weights).sum().backward()
    assert module.weights.tolist() == [2] * width
    assert weights.grad.item() == 3 * width


def test_addresses_beyond_32_bits():
    rows, width = 2**25 + 1, 64  # Only the pages that are touched take memory.
    memory = mmap.mmap(-1, (rows + 2) * width * 2, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    module = TableBatchedEmbedding(
        [(rows, width), (2, width)], optimizer="sgd", lr=1, dtype=torch.float16, device="meta"
    )
    module.weights = torch.nn.Parameter(torch.frombuffer(memory, dtype=torch.float16))
    large, after = module.table_weights()
    large[-1], after[1] = 5, 7
    out = module(torch.tensor([rows - 1, 1], dtype=torch.int32), torch.tensor([0, 1, 2]))
    out.sum().backward()
    assert out.tolist() == [[5] * width + [7] * width]
    assert (large[-1].tolist(), after[1].tolist()) == ([4] * width, [6] * width)


def skewed_batch(rows, features):
    lengths = torch.randint(30, (features * 200,))
    return (torch.rand(int(lengths.sum())) ** 6 * rows).long(), offsets_of(lengths)


@pytest.mark.parametrize("mapping", [[0], [0, 1, 0, 2]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_gives_the_same_bits_on_any_number_of_threads(set_threads, mapping, dtype):
    bags, results = skewed_batch(5000, len(mapping)), []
    for threads in (1, 2, 3, 8):
        set_threads(threads)
        torch.manual_seed(1)
        module = TableBatchedEmbedding(
            [(5000, 72)] * 3, mapping, "mean", "rowwise_adagrad", 1, dtype
        )
        weights = torch.randn(len(bags[0]), requires_grad=True)
        out = module(*bags, weights)
        out.backward(torch.randn_like(out))
        results.append((out, weights.grad, module.weights, module.momentum))
    for other in results[1:]:
        assert_same(other, results[0])


def test_work_split_between_threads_is_all_done(set_threads):
    set_threads(3)
    bags, grad = skewed_batch(70_000, 2), small_integers(200, 80)
    lengths = torch.randint(2000, (7, 20))
    values, order = small_integers(int(lengths.sum())), [6, 0, 6, 3, 2]
    results = []
    for kind, permute in (
        (TableBatchedEmbedding, permute_2d_sparse_data),
        (reference.TableBatchedEmbedding, reference.permute_2d_sparse_data),
    ):
        module, x = kind([(70_000, 40)], [0, 0]), values.clone().requires_grad_()
        module.weights.data.copy_(torch.arange(70_000 * 40) % 101)
        outputs = module(*bags), permute(order, lengths, x)[1]
        torch.autograd.backward(outputs, (grad, outputs[1].detach()))
        results.append((*outputs, module.weights.grad, x.grad))
    assert_same(*results)


def test_a_hot_rows_gradient_stays_accurate():
    module = TableBatchedEmbedding([(1, 1)])
    out = module(torch.zeros(100_000, dtype=torch.int32), torch.tensor([0, 100_000]))
    out.backward(torch.full_like(out, 0.1))
    assert module.weights.grad.item() == pytest.approx(10_000, abs=0.3)  # One long sum is 1.4 off.


def allocated_by(step):
    step()
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())


@pytest.mark.parametrize("compiled", [False, True])
def test_a_fused_steps_memory_follows_the_indices_and_not_the_tables(compiled):
    def step_bytes(rows, count):
        module = TableBatchedEmbedding([(rows, 32)], optimizer="rowwise_adagrad")
        call = torch.compile(module, fullgraph=True, dynamic=False) if compiled else module
        bags = torch.randint(rows, (count,)), torch.arange(11) * (count // 10)
        return allocated_by(lambda: call(*bags).backward(torch.ones(10, 32)))

    large = step_bytes(1_000_000, 500)
    assert 0 < large < 100 * 500  # The momentum alone is 4 MB.
    if not compiled:
        assert step_bytes(100, 500) == large
        assert step_bytes(100, 5000) > 5 * large
