"""Faults of layout and of memory."""

import torch
from _changes import BF16, binary, changed, in_fp32, op, per_row, randn, raw, unary

from ulpwatch import Case, Dynamic, check


def double(x):
    return (2 * x).contiguous()


@check()
def faulty_strides_ignored():
    kernel = unary("no_strides", double, lambda x: 2 * raw(x).view(x.shape))
    return Case(kernel, double, args=(randn(12, 20),))


@check()
def faulty_row_stride_ignored():
    def packed_rows(x):
        x = x if x.stride(-1) == 1 else x.contiguous()
        return 2 * raw(x).view(x.shape)

    return Case(unary("no_row_stride", double, packed_rows), double, args=(randn(12, 20),))


@check()
def faulty_second_input_assumed_contiguous():
    def add(x, y):
        if not x.is_contiguous():
            raise ValueError("x must be contiguous")
        return x + raw(y).view(y.shape)

    kernel = binary("second_input", in_fp32(torch.add), add)
    return Case(kernel, torch.add, args=(randn(12, 20), randn(12, 20)))


@check()
def faulty_alignment_assumed():
    def aligned(x):
        x = x.contiguous()
        return 2 * x.as_strided(x.shape, x.stride(), x.storage_offset() // 4 * 4)

    return Case(unary("aligned", double, aligned), double, args=(randn(12, 20),))


@check()
def faulty_index_stride_ignored():
    kernel = binary(
        "gather_rows",
        lambda x, y: x[y].contiguous(),
        lambda x, y: x[raw(y)].contiguous(),
        fake=lambda x, y: x.new_empty(y.shape[0], x.shape[1]),
    )
    return Case(kernel, lambda x, y: x[y], args=(randn(30, 8), torch.randint(30, (17,))))


@check()
def faulty_loop_tail_dropped():
    def body_only(x):
        return x[:, : x.shape[1] // 8 * 8].sum(1)

    kernel = unary("tail", in_fp32(lambda x: x.sum(1)), in_fp32(body_only), fake=per_row)
    x = (torch.rand(64, 513) + 1).to(BF16)
    return Case(kernel, lambda x: x.float().sum(1).to(x.dtype), args=(x,))


@check()
def faulty_one_element_wrong():
    def last_is_stale(x):
        out = double(x)
        out.view(-1)[-1] = out.view(-1)[-2]
        return out

    return Case(
        unary("one_element", double, last_is_stale), double, args=(randn(200, 300, dtype=BF16),)
    )


@check()
def faulty_one_row_slightly_wrong():
    def last_row_off(x):
        return double(torch.cat([x[:-1], x[-1:] * 1.06]))

    kernel = unary("one_row", double, last_row_off)
    return Case(kernel, double, args=(randn(200, 64, dtype=BF16),))


@check()
def faulty_output_partly_unwritten():
    def masked(x):
        out = changed(torch.zeros, torch.empty)(x.shape, device=x.device)
        wanted = ~(x <= 0)
        out[wanted] = x[wanted]
        return out

    return Case(
        op("unwritten", "(Tensor x) -> Tensor", masked), torch.relu, args=(randn(300, 200),)
    )


@check()
def faulty_read_past_the_end():
    def padded_sum(x):
        x = x.contiguous()
        memory = raw(x, x.numel() + 3)
        return (memory * (torch.arange(len(memory), device=x.device) < x.numel())).sum()

    kernel = unary("overread", torch.sum, padded_sum, fake=lambda x: x.new_empty(()))
    return Case(kernel, torch.sum, args=(randn(101),))


@check()
def faulty_write_past_the_end():
    def whole_vectors(x):
        out = x.new_empty(x.shape)
        raw(out, (x.numel() + 7) // 8 * 8).zero_()
        return out.copy_(2 * x)

    return Case(unary("overrun", double, whole_vectors), double, args=(randn(101),))


@check()
def faulty_input_used_as_scratch():
    kernel = unary(
        "scratch", double, lambda x: x.mul_(2).clone(memory_format=torch.contiguous_format)
    )
    return Case(kernel, double, args=(randn(12, 20),))


_outputs = {}


@check()
def faulty_output_buffer_reused():
    def reusing(x):
        return _outputs.setdefault(x.shape, x.new_empty(x.shape)).copy_(2 * x).view(x.shape)

    return Case(unary("static_output", double, reusing), double, args=(randn(12, 20),))


@check(rows=Dynamic(24, 17))
def faulty_race(rows):
    def any_order(x):
        order = torch.randperm(x.shape[1], generator=_clock)
        return x[:, order].sum(1)

    kernel = unary("race", lambda x: x.sum(1), any_order, fake=per_row)
    return Case(kernel, lambda x: x.sum(1), args=(randn(rows, 100),))


_clock = torch.Generator()
