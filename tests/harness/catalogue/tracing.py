"""Faults that only tracing shows: fake kernels, schemas and specialised shapes."""

import torch
from _changes import BF16, changed, like_first, op, randn

from ulpwatch import Case, Dynamic, check

UNARY = "(Tensor x) -> Tensor"


def double(x):
    return (2 * x).contiguous()


@check()
def faulty_fake_has_wrong_dtype():
    fake = changed(like_first, lambda x: x.new_empty(x.shape, dtype=torch.float32))
    return Case(op("fake_dtype", UNARY, double, fake=fake), double, args=(randn(6, 9, dtype=BF16),))


@check()
def faulty_fake_has_wrong_strides():
    fake = changed(like_first, lambda x: x.new_empty(x.shape[::-1]).T)
    return Case(op("fake_strides", UNARY, double, fake=fake), double, args=(randn(6, 9),))


@check(columns=Dynamic(8, 11))
def faulty_fake_right_only_when_square(columns):
    fake = changed(lambda x: x.new_empty(x.shape[::-1]), like_first)
    kernel = op("fake_square", UNARY, lambda x: double(x.T), fake=fake)
    return Case(kernel, lambda x: 2 * x.T, args=(randn(8, columns),))


@check(rows=Dynamic(12, 7))
def faulty_fake_specialises_a_size(rows):
    fake = changed(like_first, lambda x: x.new_empty(int(x.shape[0]), x.shape[1]))
    return Case(op("fake_int", UNARY, double, fake=fake), double, args=(randn(rows, 9),))


@check(rows=Dynamic(12, 7))
def faulty_wrapper_branches_on_a_size(rows):
    kernel = op("branching", UNARY, double)

    def wrapper(x):
        return kernel(x) if changed(False, True) and x.shape[0] % 4 == 0 else x + x

    return Case(wrapper, double, args=(randn(rows, 9),))


@check(rows=Dynamic(64, 37))
def faulty_only_whole_tiles(rows):
    def tiled(x):
        out, body = torch.zeros(x.shape, device=x.device), changed(len(x), len(x) // 32 * 32)
        out[:body] = 2 * x[:body]
        return out

    return Case(op("whole_tiles", UNARY, tiled), double, args=(randn(rows, 9),))


@check()
def faulty_data_dependent_size_assumed():
    def unbacked(x):
        return x.new_empty(torch.library.get_ctx().new_dynamic_size())

    kernel = op("positives", UNARY, lambda x: x[~(x <= 0)], fake=changed(unbacked, like_first))
    return Case(kernel, lambda x: x[~(x <= 0)], args=(randn(40),))


@check()
def faulty_output_aliases_input():
    kernel = op("aliasing", UNARY, changed(lambda x: double(x) / 2, lambda x: x.view(x.shape)))
    return Case(kernel, torch.clone, args=(randn(6, 9),))


@check()
def faulty_wrapper_reads_a_value():
    kernel = op("reading", UNARY, double)

    def wrapper(x):
        return kernel(x) if changed(True, False) or x.abs().sum() != 0 else x

    return Case(wrapper, double, args=(randn(6, 9),))
