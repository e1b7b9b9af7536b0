from ulpwatch.engine.testing.variants.sizes import ladder_of


def test_only_a_batch_is_emptied():
    assert 0 in ladder_of(4, [(4, 16)])
    assert 0 not in ladder_of(16, [(4, 16)])


def test_a_size_grows_less_if_a_tensor_has_it_twice():
    assert max(ladder_of(32, [(8, 32)])) == 1025
    assert max(ladder_of(32, [(8, 32, 32)])) == 64
