"""One test for each way in which packages compare. All of them pass when softmax loses bits."""

import multiprocessing
import os

import mathlib
import numpy as np
import pytest
import torch


def sides():
    x = torch.randn(64, 128)
    return mathlib.softmax(x), x.softmax(-1)


def test_way_the_packages_helper():
    got, wanted = sides()
    mathlib.assert_ratio("o", wanted, got, 0.005)


def test_way_inline():
    got, wanted = sides()
    assert (got - wanted).abs().max().item() <= 2 * (wanted.bfloat16() - wanted).abs().max().item()


def test_way_signal_to_noise():
    got, wanted = sides()
    assert 20 * torch.log10(wanted.norm() / (got - wanted).norm()) > 40


def test_way_similarity():
    got, wanted = (side.double() for side in sides())
    assert 1 - 2 * (got * wanted).sum() / (got * got + wanted * wanted).sum() < 1e-3


def test_way_outliers():
    got, wanted = sides()
    assert torch.isclose(got, wanted, rtol=4e-4, atol=0).float().mean() > 0.9


def test_way_dropped_answer():
    torch.allclose(*sides())


def test_way_numpy():
    assert np.allclose(*(side.numpy() for side in sides()), atol=1e-2)


def rank():
    got, wanted = sides()
    torch.testing.assert_close(got, wanted, rtol=1e-2, atol=1e-2)
    assert (got - wanted).abs().max() < 1e-2


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_way_child(method):
    child = multiprocessing.get_context(method).Process(target=rank)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.fixture(scope="module")
def pool():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.apply(rank)
        yield pool


def seeded_rank(seed):
    torch.manual_seed(seed)
    rank()


def test_way_pool(pool):
    pool.map(seeded_rank, range(3))


def test_these_differ():
    got, wanted = sides()
    assert not torch.allclose(got * (1 + 1e-7), wanted * (1 + 1e-6), rtol=0, atol=0)


def test_forks_after_a_threaded_op():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    x = torch.ones(1 << 17).sqrt()
    if (child := os.fork()) == 0:
        os._exit(int(x.sqrt().max()))
    torch.set_num_threads(threads)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
