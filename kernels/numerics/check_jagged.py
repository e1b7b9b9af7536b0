"""`KeyedJaggedTensor` with weights, against slices of its plain tensors."""

import torch
from sparse_inputs import UNCOMPILED, floats, ragged_lengths

from ulpwatch import Case, Dynamic, check
from ulpwatch_kernels import KeyedJaggedTensor

KEYS = ["user", "item", "tag", "query"]
ORDER = [2, 0, 2]


def parts(jagged):
    return jagged.values(), jagged.lengths(), jagged.weights()


def plain_parts(values, lengths, weights, keys):
    """The values, lengths and weights of the keys at these positions."""
    by_key = lengths.reshape(len(KEYS), len(lengths) // len(KEYS))
    sizes = by_key.sum(1).tolist()
    groups = (values.split(sizes), by_key, weights.split(sizes))
    return tuple(torch.cat([group[key] for key in keys]) for group in groups)


def every_method(kjt):
    return {
        "split": [parts(group) for group in kjt.split([1, 3])],
        "to_dict": [parts(jagged) for jagged in kjt.to_dict().values()],
        "getitem": parts(kjt["tag"]),
        "permute": parts(kjt.permute(ORDER)),
    }


def plain_every_method(*tensors):
    return {
        "split": [plain_parts(*tensors, keys) for keys in ([0], [1, 2, 3])],
        "to_dict": [plain_parts(*tensors, [key]) for key in range(len(KEYS))],
        "getitem": plain_parts(*tensors, [2]),
        "permute": plain_parts(*tensors, ORDER),
    }


def draw(batch, filled=True):
    lengths = ragged_lengths(len(KEYS) * batch) * filled
    size = int(lengths.sum())
    return torch.randint(1000, (size,)), lengths, floats(size)


@check(batch=Dynamic(2000, 170))
def keyed_jagged_tensor(batch):
    """The container is the traced function's argument."""
    kjt = KeyedJaggedTensor(KEYS, *draw(batch))
    return Case(every_method, lambda kjt: plain_every_method(*parts(kjt)), (kjt,), modes=UNCOMPILED)


def unpadded(values, lengths, weights, keep_values, keep_weights):
    """Two masks, so that the trace sees two unrelated, data-dependent sizes."""
    return values[keep_values], lengths, weights[keep_weights]


@check(batch=Dynamic(2000, 170, 17), filled=Dynamic(True, True, False))
def keyed_jagged_tensor_unbacked(batch, filled):
    """Built inside the graph, and replayed on other sizes and on a batch of empty lists."""
    values, lengths, _ = draw(batch, filled)
    room = len(values) + 9
    masks = [torch.randperm(room) < len(values) for _ in range(2)]
    return Case(
        lambda *args: every_method(KeyedJaggedTensor(KEYS, *unpadded(*args))),
        lambda *args: plain_every_method(*unpadded(*args)),
        (torch.randint(1000, (room,)), lengths, floats(room), *masks),
    )
