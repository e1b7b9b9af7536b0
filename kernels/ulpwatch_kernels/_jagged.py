"""`KeyedJaggedTensor`: a batch of variable-length lists for each of several named features."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ulpwatch_kernels._cumsum import complete_cumsum
from ulpwatch_kernels._library import define, int_list, ops
from ulpwatch_kernels._permute_sparse import permute_2d_sparse_data


class _Jagged:
    """What both containers hold. Nothing derived is cached, so nothing can go stale."""

    def __init__(self, values: Tensor, lengths: Tensor, weights: Tensor | None = None) -> None:
        for name, tensor in (("values", values), ("lengths", lengths), ("weights", weights)):
            if tensor is None and name == "weights":
                continue
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{name} must be a tensor, not a {type(tensor).__name__}")
            if tensor.dim() != 1:
                raise ValueError(f"{name} must be 1-D, not {tensor.dim()}-D")
            if tensor.device != values.device:
                raise ValueError(f"{name} is on {tensor.device} but values is on {values.device}")
        if lengths.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"lengths must be int32 or int64, not {lengths.dtype}")
        # A trace may know the two by unrelated sizes; the operators check them when they run.
        if (
            weights is not None
            and not torch.compiler.is_compiling()
            and len(weights) != len(values)
        ):
            raise ValueError(f"there are {len(weights)} weights for {len(values)} values")
        self._values = values
        self._lengths = lengths
        self._weights = weights

    def values(self) -> Tensor:
        return self._values

    def lengths(self) -> Tensor:
        return self._lengths

    def weights(self) -> Tensor:
        if self._weights is None:
            raise ValueError(f"this {type(self).__name__} has no weights; see weights_or_none()")
        return self._weights

    def weights_or_none(self) -> Tensor | None:
        return self._weights

    def offsets(self) -> Tensor:
        """Where each list starts in `values()`, and where the last one ends."""
        return complete_cumsum(self._lengths)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """The same data on another device."""
        moved: Self = pytree.tree_map(lambda t: t.to(device, non_blocking=non_blocking), self)
        return moved

    def __repr__(self) -> str:
        fields = ", ".join(f"{name[1:]}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class JaggedTensor(_Jagged):
    """One feature: list b has `lengths[b]` values, and as many weights if there are any."""


class KeyedJaggedTensor(_Jagged):
    """Several features with one batch size B. A pytree, so compile and export accept it.

    Args:
        keys: The features' names.
        values: All lists end to end, key after key.
        lengths: B lengths for the first key, then B for the next, and so on.
        weights: One for each value.
    """

    def __init__(
        self, keys: Sequence[str], values: Tensor, lengths: Tensor, weights: Tensor | None = None
    ) -> None:
        if isinstance(keys, str) or not all(isinstance(key, str) for key in keys):
            raise TypeError(f"keys must be a sequence of strings, not {keys!r}")
        self._keys = tuple(keys)
        super().__init__(values, lengths, weights)
        if not torch.compiler.is_compiling() and len(lengths) != len(keys) * self.stride():
            raise ValueError(f"{len(lengths)} lengths do not divide among {len(keys)} keys")

    def keys(self) -> list[str]:
        return list(self._keys)

    def stride(self) -> int:
        """The batch size, or 0 if there are no keys."""
        return self._lengths.shape[0] // len(self._keys) if self._keys else 0

    def offset_per_key(self) -> list[int]:
        """Where each key starts in `values()`, and where the last one ends."""
        return self._key_offsets().tolist()

    def length_per_key(self) -> list[int]:
        """How many values each key has."""
        sizes: list[int] = self._key_offsets().diff().tolist()
        for size in sizes:
            torch._check(size >= 0)
        return sizes

    def to_dict(self) -> dict[str, JaggedTensor]:
        """Each key's part, as views. Of a repeated key, the last."""
        parts = self._cut([(i, i + 1) for i in range(len(self._keys))])
        return {key: JaggedTensor(*part) for key, part in zip(self._keys, parts, strict=True)}

    def __getitem__(self, key: str) -> JaggedTensor:
        places = [i for i, name in enumerate(self._keys) if name == key]
        if not places:
            raise KeyError(f"there is no key {key!r}; the keys are {self.keys()}")
        return JaggedTensor(*self._cut([(places[-1], places[-1] + 1)])[0])

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def split(self, segments: Sequence[int]) -> list[KeyedJaggedTensor]:
        """Consecutive groups of keys, as views. `segments` says how many keys each group has."""
        if any(count < 0 for count in segments) or sum(segments) != len(self._keys):
            raise ValueError(
                f"segments must be non-negative and add up to the {len(self._keys)} keys, "
                f"not {list(segments)}"
            )
        spans, first = [], 0
        for count in segments:
            spans.append((first, first + count))
            first += count
        return [
            KeyedJaggedTensor(self._keys[first:last], *part)
            for (first, last), part in zip(spans, self._cut(spans), strict=True)
        ]

    def permute(self, indices: Sequence[int] | Tensor) -> KeyedJaggedTensor:
        """A copy whose key i is key `indices[i]`. Keys may be repeated or left out."""
        order = int_list(indices)
        for i, index in enumerate(order):
            if not 0 <= index < len(self._keys):
                raise IndexError(
                    f"indices[{i}] is {index}, out of range for {len(self._keys)} keys"
                )
        lengths, values, weights = permute_2d_sparse_data(
            order, self._lengths_by_key(), self._values, self._weights
        )
        return KeyedJaggedTensor([self._keys[i] for i in order], values, lengths.flatten(), weights)

    def _lengths_by_key(self) -> Tensor:
        return self._lengths.reshape(len(self._keys), self.stride())

    def _key_offsets(self) -> Tensor:
        """Fails unless the lengths are non-negative and add up to the number of values."""
        offsets: Tensor = ops.key_offsets.default(self._lengths_by_key(), self._values.shape[0])
        return offsets

    def _cut(self, spans: list[tuple[int, int]]) -> list[tuple[Tensor, Tensor, Tensor | None]]:
        """The values, lengths and weights of each span of keys."""
        offsets, batch = self._key_offsets(), self.stride()
        if not spans:
            return []
        starts = torch.stack([offsets[first] for first, _ in spans])
        ends = torch.stack([offsets[last] for _, last in spans])
        return [
            (
                _narrow(self._values, start, size),
                self._lengths.narrow(0, first * batch, (last - first) * batch),
                None if self._weights is None else _narrow(self._weights, start, size),
            )
            for (first, last), start, size in zip(
                spans, starts.tolist(), (ends - starts).tolist(), strict=True
            )
        ]


def _narrow(tensor: Tensor, start: int, size: int) -> Tensor:
    # A trace cannot see these numbers. It needs the bounds for each tensor that is cut, since
    # values and weights may have sizes that it does not know to be equal.
    torch._check(start >= 0)
    torch._check(size >= 0)
    torch._check(start <= tensor.shape[0])
    torch._check(start + size <= tensor.shape[0])
    return tensor.narrow(0, start, size)


def _register(cls: type[_Jagged]) -> None:
    def flatten_with_keys(jagged: Any) -> tuple[list[tuple[Any, Any]], Any]:
        names = ["_values", "_lengths"] + ([] if jagged._weights is None else ["_weights"])
        children = [(pytree.GetAttrKey(name), getattr(jagged, name)) for name in names]
        return children, list(jagged._keys) if cls is KeyedJaggedTensor else None

    def flatten(jagged: Any) -> tuple[list[Any], Any]:
        children, keys = flatten_with_keys(jagged)
        return [child for _, child in children], keys

    def unflatten(children: Iterable[Any], keys: Any) -> Any:
        # Without the constructor's checks: tree_map puts anything in the leaves.
        jagged: Any = object.__new__(cls)
        if keys is not None:
            jagged._keys = tuple(keys)
        jagged._values, jagged._lengths, *weights = children
        jagged._weights = weights[0] if weights else None
        return jagged

    pytree.register_pytree_node(
        cls,
        flatten,
        unflatten,
        serialized_type_name=f"ulpwatch_kernels.{cls.__name__}",
        to_dumpable_context=json.dumps,
        from_dumpable_context=json.loads,
        flatten_with_keys_fn=flatten_with_keys,
    )
    torch.serialization.add_safe_globals([cls])


_register(JaggedTensor)
_register(KeyedJaggedTensor)

define(
    "key_offsets",
    "(Tensor lengths, SymInt size) -> Tensor",
    lambda lengths, size: lengths.new_empty(lengths.shape[0] + 1, dtype=torch.int64),
)
