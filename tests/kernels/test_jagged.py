import io

import pytest
import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from kernels.problems import assert_same
from ulpwatch_kernels import KeyedJaggedTensor

KEYS = ["a", "b", "c"]


def batch(lengths, weighted=True):
    values = torch.arange(sum(lengths))
    lengths = torch.tensor(lengths, dtype=torch.int64)
    return KeyedJaggedTensor(KEYS, values, lengths, values / 2 if weighted else None)


def lists(jagged):
    return [leaf.tolist() for leaf in pytree.tree_leaves(jagged)]


def test_methods_by_hand():
    kjt = batch([2, 1, 0, 0, 1, 2])
    assert (kjt.keys(), kjt.stride(), "b" in kjt, "z" in kjt) == (KEYS, 2, True, False)
    assert (kjt.length_per_key(), kjt.offset_per_key()) == ([3, 0, 3], [0, 3, 3, 6])
    assert lists(kjt["c"]) == lists(kjt.to_dict()["c"]) == [[3, 4, 5], [1, 2], [1.5, 2, 2.5]]
    assert kjt["c"].offsets().tolist() == [0, 1, 3]
    first, nothing, rest = kjt.split([1, 0, 2])
    assert (first.keys(), nothing.keys(), rest.keys()) == (["a"], [], ["b", "c"])
    assert lists(rest) == [[3, 4, 5], [0, 0, 1, 2], [1.5, 2, 2.5]]
    assert (nothing.to_dict(), nothing.length_per_key(), nothing.split([])) == ({}, [], [])
    permuted = kjt.permute([2, 2, 1])
    assert permuted.keys() == ["c", "c", "b"]
    assert lists(permuted)[:2] == [[3, 4, 5, 3, 4, 5], [1, 2, 1, 2, 0, 0]]
    assert lists(kjt.permute([])) == [[], [], []]


def test_cuts_are_views():
    kjt = batch([2, 1, 0, 0, 1, 2])
    kjt.split([2, 1])[1].values()[0] = 99
    kjt["a"].weights()[1] = 7
    assert (kjt.values()[3], kjt.weights()[1]) == (99, 7)


@pytest.mark.parametrize("weighted", [False, True])
def test_it_survives_saving(weighted):
    kjt = batch([2, 1, 0, 0, 1, 2], weighted)
    torch.save(kjt, file := io.BytesIO())
    file.seek(0)
    loaded = torch.load(file)
    assert (loaded.keys(), lists(loaded)) == (KEYS, lists(kjt))
    assert (loaded.weights_or_none() is not None) == weighted


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: batch([1, 1, 1]).split([1, 1]), ValueError, "add up to the 3 keys"),
        (lambda: batch([1, 1, 1]).split([4, -1]), ValueError, "non-negative"),
        (lambda: batch([1, 1, 1]).permute([0, 3]), IndexError, r"indices\[1\] is 3"),
        (lambda: batch([1, 1, 1])["z"], KeyError, "there is no key 'z'"),
        (lambda: batch([1, 1, 1], False).weights(), ValueError, "has no weights"),
        (lambda: batch([1, 1]), ValueError, "2 lengths do not divide among 3 keys"),
        (lambda: KeyedJaggedTensor("ab", torch.ones(2), torch.ones(2)), TypeError, "keys must be"),
        (
            lambda: KeyedJaggedTensor(["a"], [1], torch.ones(1)),
            TypeError,
            "values must be a tensor",
        ),
        (
            lambda: KeyedJaggedTensor(["a"], torch.ones(1), torch.ones(1)),
            TypeError,
            "int32 or int64",
        ),
        (
            lambda: KeyedJaggedTensor(["a"], torch.ones(1), torch.tensor([1]), torch.ones(2)),
            ValueError,
            "2 weights for 1 values",
        ),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


class EveryMethod(torch.nn.Module):
    def forward(self, kjt):
        sizes = [kjt.values().new_ones(n) for n in kjt.length_per_key() + kjt.offset_per_key()]
        chained = kjt.permute([2, 0, 0, 1]).split([1, 3])[1].permute([2, 1])
        return sizes, kjt.to_dict(), kjt["b"], kjt.split([2, 0, 1]), chained, chained["a"]


class FromCounts(EveryMethod):
    def forward(self, values, lengths, weights, counts):
        values_size, weights_size = counts.tolist()
        for size, tensor in ((values_size, values), (weights_size, weights)):
            torch._check(size >= 0)
            torch._check(size <= tensor.shape[0])
        kjt = KeyedJaggedTensor(KEYS, values[:values_size], lengths, weights[:weights_size])
        return super().forward(kjt)


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file).module()


def assert_same_trees(got, expected):
    assert pytree.tree_structure(got) == pytree.tree_structure(expected)
    assert_same(pytree.tree_leaves(got), pytree.tree_leaves(expected))


REPLAYS = [[0, 4, 3, 0, 0, 2], [0] * 6, [0, 0, 0, 1, 0, 0]]


@pytest.mark.parametrize("strict", [False, True])
def test_it_passes_into_and_out_of_a_saved_program(strict):
    shapes = ([{0: Dim.DYNAMIC}] * 3,)
    example = (batch([2, 1, 0, 3, 1, 2]),)
    program = torch.export.export(EveryMethod(), example, dynamic_shapes=shapes, strict=strict)
    module = reloaded(program)
    for lengths in [*REPLAYS, [1, 0, 2, 5, 0, 0, 3, 1, 1]]:
        assert_same_trees(module(batch(lengths)), EveryMethod()(batch(lengths)))


@pytest.mark.parametrize("strict", [False, True])
def test_values_and_weights_may_have_separate_unbacked_sizes(strict):
    def inputs(lengths, missing_weights=0):
        counts = torch.tensor([sum(lengths), sum(lengths) - missing_weights])
        return torch.arange(20), torch.tensor(lengths), torch.randn(20), counts

    module = reloaded(torch.export.export(FromCounts(), inputs([2, 1, 0, 3, 1, 2]), strict=strict))
    for lengths in REPLAYS:
        args = inputs(lengths)
        assert_same_trees(module(*args), FromCounts()(*args))
    with pytest.raises(RuntimeError):
        module(*inputs(REPLAYS[0], missing_weights=1))
