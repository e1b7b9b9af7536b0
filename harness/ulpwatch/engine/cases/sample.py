"""A sample: the arguments of one draw of a case, and the gradients sent back through it."""

from __future__ import annotations

import copy
import hashlib
import inspect
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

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
        values = 0.5 + torch.rand((), generator=generator, dtype=torch.float64)
    else:
        drawn = dtype if dtype.is_complex or dtype == torch.float64 else torch.float32
        values = torch.randn(shape, generator=generator, dtype=drawn)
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
    """

    pair: OpPair
    leaves: tuple[Any, ...]
    structure: pytree.TreeSpec
    names: tuple[str, ...]
    seed: int
    label: str = ""
    upstream: Upstream = random_upstream
    last_step_only: bool = False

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
    trees = [*zip(_argument_names(case), args, strict=False), *kwargs.items()]
    names = tuple(name for root, tree in trees for name, _ in named_leaves(tree, root))
    moved = copy_leaves(leaves, lambda tensor: tensor.to(pair.device, copy=True))
    return Sample(pair, tuple(moved), structure, names, seed, label)


def _argument_names(case: Case) -> list[str]:
    """The reference's names come first, as they change less often than the op's."""
    names: list[str] = []
    for function in (case.reference, case.op):
        found = parameter_names(function)
        names += [name for name in found[len(names) :] if name not in names]
    names += [f"args[{i}]" for i in range(len(names), len(case.args))]
    return [f"args[{i}]" if name == "output" else name for i, name in enumerate(names)]


def parameter_names(function: Any) -> list[str]:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        return [name for name in parameter_names(owner.forward) if name != "ctx"]
    if isinstance(function, torch.nn.Module):
        function = function.forward
    elif hasattr(function, "_opoverload"):  # What `torch.library.custom_op` returns.
        function = function._opoverload
    elif isinstance(function, torch._ops.OpOverloadPacket):
        function = getattr(function, "default", function)
    if isinstance(function, torch._ops.OpOverload):
        return [x.name for x in function._schema.arguments if not x.kwarg_only]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
