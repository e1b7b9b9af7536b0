"""A sample: the arguments of one draw of a case, and the gradients sent back through it."""

from __future__ import annotations

import copy
import hashlib
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ulpwatch.engine.cases.arguments import argument_names, covers, resolve
from ulpwatch.engine.cases.pairing import OpPair
from ulpwatch.engine.tensors import copy_leaves, named_leaves
from ulpwatch.suite import Case

Upstream = Callable[["Sample", str, torch.Size, torch.dtype], Tensor | None]


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def seed_everything(seed: int) -> None:
    # `torch.manual_seed` takes a stack trace for each kind of device that is not in use.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed)


def is_generator(value: Any) -> bool:
    """Whether it is a random number generator of Python's, torch's or NumPy's."""
    if isinstance(value, random.Random | torch.Generator):
        return not isinstance(value, random.SystemRandom)
    return type(value).__module__.startswith("numpy.random")


def random_upstream(sample: Sample, name: str, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    """A random gradient for an output, since a sum or a mean hides one sent to the wrong place."""
    generator = torch.Generator().manual_seed(derive_seed(sample.seed, name))
    if not shape and not dtype.is_complex:  # A loss: keep it positive, so that training descends.
        values = 0.5 + torch.rand((), generator=generator, dtype=torch.float64, device="cpu")
    else:
        drawn = dtype if dtype.is_complex or dtype == torch.float64 else torch.float32
        values = torch.randn(shape, generator=generator, dtype=drawn, device="cpu")
    return values.to(sample.pair.device, dtype)


@dataclass(frozen=True, eq=False)
class Sample:
    """One draw of a case's arguments, ready to be given to its op and its reference.

    Attributes:
        leaves: The flattened arguments. Nothing runs on them, only on copies.
        names: A name for each leaf.
        label: The values of the `Dynamic` parameters, as text.
        upstream: Makes the gradient for an output, or None to send none.
        last_step_only: Whether the values of earlier steps are dropped, as in a long run.
        lay_out_upstream: Changes how the gradient that the op's backward gets lies in memory.
        overwrites: The names of the values that the op may write over.
        structured: The names of the arguments whose values must not be edited.
        computes_in: The type whose precision the op is held to, if its tensors' is finer.
        choices: The indices that the reference's sorts and selections are to give, by their number
            in the order of the calls. A row of -1 is left to them.
    """

    pair: OpPair
    leaves: tuple[Any, ...]
    structure: pytree.TreeSpec
    names: tuple[str, ...]
    seed: int
    label: str = ""
    upstream: Upstream = random_upstream
    last_step_only: bool = False
    lay_out_upstream: Callable[[Tensor], Tensor] | None = None
    overwrites: frozenset[str] = frozenset()
    structured: frozenset[str] = frozenset()
    computes_in: str = ""
    choices: Mapping[int, Tensor] = field(default_factory=dict)

    @property
    def at(self) -> str:
        """The label as a clause that can follow any name."""
        return f" at {self.label}" if self.label else ""

    def arguments(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = pytree.tree_unflatten(self.with_fresh_generators(leaves), self.structure)
        return args, kwargs

    def with_fresh_generators(self, leaves: Sequence[Any]) -> list[Any]:
        """Copies each random number generator, so that the op and the reference draw alike."""
        if self.pair.case.random:
            return list(leaves)
        return [copy.deepcopy(leaf) if is_generator(leaf) else leaf for leaf in leaves]

    def tensors(self) -> dict[int, Tensor]:
        """Each distinct tensor among the leaves, by its first position."""
        positions: dict[int, int] = {}
        for i, leaf in enumerate(self.leaves):
            if isinstance(leaf, Tensor):
                positions.setdefault(id(leaf), i)
        return {i: self.leaves[i] for i in positions.values()}

    def is_structured(self, position: int) -> bool:
        return covers(self.structured, self.names[position])

    def declaring(self, **options: Any) -> Sample:
        """This sample, as if its case had these options."""
        pair = copy.copy(self.pair)
        pair.case = replace(pair.case, **options)
        return replace(self, pair=pair)

    def reseeded(self) -> Sample:
        """The same arguments and upstream gradients, with other random numbers for the op."""
        return replace(
            self, seed=self.seed + 1, upstream=lambda _, *output: self.upstream(self, *output)
        )

    def changing(self, changes: dict[int, Tensor]) -> Sample:
        """This sample with other tensors at some positions, and wherever else those stood."""
        by_id = {
            id(self.leaves[i]): new.detach().requires_grad_(self.leaves[i].requires_grad)
            for i, new in changes.items()
        }
        return replace(self, leaves=tuple(by_id.get(id(x), x) for x in self.leaves))


def make_sample(pair: OpPair, case: Case, seed: int, label: str) -> Sample:
    args, kwargs = tuple(case.args), dict(case.kwargs)
    leaves, structure = pytree.tree_flatten((args, kwargs))
    trees = [*zip(argument_names(case), args, strict=False), *kwargs.items()]
    names = tuple(name for root, tree in trees for name, _ in named_leaves(tree, root))
    moved = copy_leaves(leaves, lambda tensor: tensor.to(pair.device, copy=True))

    def declared(option: str) -> frozenset[str]:
        """A tensor that is passed twice is declared under both of its names."""
        found = resolve(case, option)
        named = [(n, x) for n, x in zip(names, moved, strict=True) if isinstance(x, Tensor)]
        tensors = {id(x) for name, x in named if covers(found, name)}
        return frozenset(found | {name for name, x in named if id(x) in tensors})

    sample = Sample(
        pair, tuple(moved), structure, names, seed, label, computes_in=case.computes_in or ""
    )
    return replace(sample, overwrites=declared("overwrites"), structured=declared("structured"))
