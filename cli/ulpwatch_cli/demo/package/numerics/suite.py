import demo_kernels
import torch
from torch import Tensor

from ulpwatch import Case, Dynamic, benchmark, check


def plain_embedding_bag(table: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    return torch.nn.functional.embedding_bag(
        indices, table, offsets, mode="sum", include_last_offset=True
    )


def plain_cumsum(x: Tensor) -> Tensor:
    return torch.cat([x.new_zeros(1), x.cumsum(0)])


def bags(count: int, rows: int) -> tuple[Tensor, Tensor]:
    offsets = plain_cumsum(torch.randint(40, (count,)))
    return torch.randint(rows, (int(offsets[-1]),)), offsets


@check(dtype=[torch.float32, torch.bfloat16], batch=Dynamic(96, 80))
def embedding_bag(dtype: torch.dtype, batch: int) -> Case:
    table = torch.randn(64, 128, dtype=dtype, requires_grad=True)
    return Case(demo_kernels.embedding_bag, plain_embedding_bag, (table, *bags(batch, 64)))


@check(batch=Dynamic(96, 80))
def permute_pooled_embs(batch: int) -> Case:
    def plain(x: Tensor, permute: Tensor, width: int) -> Tensor:
        return x.unflatten(1, (-1, width))[:, permute].flatten(1)

    x = torch.randn(batch, 4 * 8, requires_grad=True)
    return Case(demo_kernels.permute_pooled_embs, plain, (x, torch.tensor([2, 0, 2, 3]), 8))


@check(count=Dynamic(3000, 37))
def complete_cumsum(count: int) -> Case:
    return Case(demo_kernels.complete_cumsum, plain_cumsum, (torch.randint(100, (count,)),))


@benchmark
def embedding_speed() -> Case:
    args = (torch.randn(1024, 64), *bags(1024, 1024))
    read = args[1].numel() * args[0][0].nbytes
    return Case(demo_kernels.embedding_bag, plain_embedding_bag, args, modes=["eager"], bytes=read)
