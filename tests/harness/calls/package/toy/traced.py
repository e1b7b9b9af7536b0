import torch


@torch.library.custom_op("toy::triple", mutates_args=())
def _triple(x: torch.Tensor) -> torch.Tensor:
    return 3 * x.contiguous()


_triple.register_fake(lambda x: x.new_empty(x.shape))
_triple.register_autograd(lambda ctx, upstream: 3 * upstream)


def triple(x):
    return _triple(x)


def triple_and_add(x):
    return _triple(x) + 1
