"""`TableBatchedEmbedding` as a module: its arguments, its state, and training with it."""

import copy
import io
import itertools

import pytest
import torch

from kernels.problems import assert_same, small_integers
from ulpwatch_kernels import TableBatchedEmbedding, reference

TABLES = [(6, 3), (4, 5)]
INDICES, OFFSETS = torch.tensor([5, 0, 5, 3, 3, 1]), torch.tensor([0, 2, 3, 3, 6])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tables": []}, "tables is empty"),
        ({"tables": [(3, 0)]}, "table 0 needs positive rows and width"),
        ({"tables": [(3, 4), (3.5, 4)]}, "table 1 must be two integers"),
        ({"tables": (3, 4)}, "table 0 must be two integers"),
        ({"feature_table_map": [0, 2]}, r"feature_table_map\[1\] is 2"),
        ({"feature_table_map": []}, "feature_table_map is empty"),
        ({"pooling": "max"}, "pooling must be one of 'sum', 'mean', 'none', not 'max'"),
        ({"pooling": "none"}, r"needs equal widths, not \[3, 5\]"),
        ({"optimizer": "adam"}, "optimizer must be one of"),
        ({"dtype": torch.float64}, "dtype must be one of"),
        ({"lr": float("nan")}, "lr must be finite"),
        ({"eps": -1}, "eps must be finite and not negative"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        TableBatchedEmbedding(**{"tables": TABLES, **arguments})


def test_table_weights_are_writable_views():
    module = TableBatchedEmbedding(TABLES)
    module.table_weights()[1][0, 1] = 42
    assert [table.shape for table in module.table_weights()] == TABLES
    assert module.weights[19] == 42


def pair(**options):
    ours = TableBatchedEmbedding(TABLES, **options)
    ours.weights.data.copy_(small_integers(38))
    plain = reference.TableBatchedEmbedding(TABLES, **options)
    plain.load_state_dict(ours.state_dict())
    return ours, plain


def test_casting_the_module_keeps_the_momentum_in_float32():
    module = TableBatchedEmbedding(TABLES, optimizer="rowwise_adagrad")
    module.momentum.fill_(1e-9)
    module.half()
    assert module.weights.dtype == torch.float16
    assert_same(module.momentum, torch.full((10,), 1e-9))


def test_copies_and_checkpoints_train_on_as_the_original_does():
    module, _ = pair(optimizer="rowwise_adagrad", lr=0.5)
    module(INDICES, OFFSETS).sum().backward()
    torch.save(module, file := io.BytesIO())
    file.seek(0)
    restored = TableBatchedEmbedding(TABLES, optimizer="rowwise_adagrad", lr=0.5, device="meta")
    restored.to_empty(device="cpu").load_state_dict(module.state_dict())
    modules = [module, copy.deepcopy(module), torch.load(file, weights_only=False), restored]
    for each in modules:
        each(INDICES, OFFSETS).square().sum().backward()
        assert_same(dict(each.state_dict()), dict(module.state_dict()))


def test_frozen_tables_are_not_updated():
    module, _ = pair(optimizer="sgd")
    before, weights = module.weights.clone(), torch.ones(6, requires_grad=True)
    module.requires_grad_(False)(INDICES, OFFSETS, weights).sum().backward()
    assert weights.grad is not None
    assert_same(module.weights, before)


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_two_lookups_before_one_backward_both_update(backend):
    def loss(module):
        return module(INDICES, OFFSETS).sum() + module(INDICES % 2, OFFSETS).square().sum()

    ours, plain = pair(optimizer="sgd", lr=0.5)
    (torch.compile(loss, backend=backend, fullgraph=True) if backend else loss)(ours).backward()
    loss(plain).backward()
    assert_same(ours.weights, plain.weights)


def test_a_sample_weights_gradient_is_never_taken_from_updated_rows():
    ours, plain = pair(optimizer="sgd", lr=0.5)
    compiled = torch.compile(ours, fullgraph=True)
    for waiting, updating in itertools.product([ours, compiled], repeat=2):
        for others in (None, torch.ones(6, requires_grad=True)):
            late = waiting(INDICES, OFFSETS, torch.ones(6, requires_grad=True))
            updating(INDICES, OFFSETS, others).sum().backward()
            plain(INDICES, OFFSETS).sum().backward()
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                late.sum().backward()
            assert_same(ours.weights, plain.weights)

    got, wanted = (torch.ones(6, requires_grad=True) for _ in range(2))
    for module, weights in ((compiled, got), (plain, wanted)):
        (module(INDICES, OFFSETS) + module(INDICES, OFFSETS, weights)).sum().backward()
    assert_same([got.grad, ours.weights], [wanted.grad, plain.weights])


def test_a_fused_backward_cannot_be_differentiated():
    module, _ = pair(optimizer="sgd")
    loss = module(INDICES, OFFSETS).square().sum()
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        torch.autograd.grad(loss, module.weights, create_graph=True, allow_unused=True)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_updates_once(reentrant):
    ours, plain = pair(optimizer="sgd", lr=0.5)
    x = torch.ones(1, requires_grad=True)
    torch.utils.checkpoint.checkpoint(
        lambda x: ours(INDICES, OFFSETS).square() * x, x, use_reentrant=reentrant
    ).sum().backward()
    plain(INDICES, OFFSETS).square().sum().backward()
    assert_same(ours.weights, plain.weights)


def test_a_compiled_module_follows_a_schedule_without_recompiling():
    ours, plain = pair(optimizer="rowwise_adagrad")
    compiled = torch.compile(ours, fullgraph=True)
    for step, rate in enumerate([0.5, 0.25, 2.0, 0.125]):
        ours.lr = plain.lr = rate
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            grad = torch.randn(2, 8)
            compiled(INDICES, OFFSETS).backward(grad)
        plain(INDICES, OFFSETS).backward(grad)
        torch.testing.assert_close(dict(ours.state_dict()), dict(plain.state_dict()))
    assert ours.weights.grad is None


def test_every_operator_is_tagged_and_has_both_devices_kernels():
    names = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("ulpwatch_kernels::")]
    names = [name for name in names if not name.endswith(("set_non_blocking", "take_fault"))]
    assert len(names) == 17
    for name in names:
        op = getattr(torch.ops.ulpwatch_kernels, name.partition("::")[2]).default
        assert torch.Tag.pt2_compliant_tag in op.tags
        for key in ("CPU", "CUDA", "Meta"):
            assert torch._C._dispatch_has_kernel_for_dispatch_key(name, key), (name, key)
