"""The hooks that a rewritten test calls. They note its inputs, and make the changes asked for."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ulpwatch.engine.recording.recorder import Recorder
from ulpwatch.engine.testing.variants.tensor_edits import Edit
from ulpwatch.engine.testing.variants.upstream import editing_upstream

#: A dimension's index from the start, and from the end.
Place = tuple[int, int]
Origin = Literal["drawn", "filled", "given"]

#: How torch and NumPy say that two sides have another shape or dtype, whatever their values.
_OF_FORM = re.compile(r"The values for attribute|\((shapes|dtypes) .* mismatch\)")
#: A larger container is a data set, and further tensors are those of a loop.
_MOST_LEAVES, _MOST_TENSORS = 16, 64


class Axis(NamedTuple):
    """The numbers with one value that stand first in a shape (0), or so far from its end.

    With no `dim`, it is that value wherever it stands.
    """

    size: int
    dim: int | None

    def holds(self, size: int, place: Place | None) -> bool:
        return size == self.size and (self.dim is None or self.dim in (place or ()))


class Input(NamedTuple):
    """A tensor that a test drew, filled in or was given."""

    name: str
    origin: Origin
    tensor: Tensor


@dataclass
class Survey:
    """The inputs that a test stated as it ran.

    Attributes:
        named: Its parameters, and the literals that it gave a name.
        of_helpers: The same literals in its fixtures and helpers, and the globals that it read.
        options: The literals that it passed by keyword.
        numbers: The other whole numbers in its code, each with its place in a shape.
        upstream: The number of dimensions of each upstream gradient.
    """

    named: dict[str, Any] = field(default_factory=dict)
    of_helpers: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    numbers: set[tuple[int, Place | None]] = field(default_factory=set)
    tensors: list[Input] = field(default_factory=list)
    upstream: set[int] = field(default_factory=set)
    expects_an_error: bool = False


@dataclass
class Changes:
    """What is to be otherwise in one run.

    Attributes:
        values: By a name, or by a name and an index into its shape.
        edits: Each is made to the tensors that its test picks, in this order.
    """

    values: dict[str | tuple[str, int], Any] = field(default_factory=dict)
    sizes: dict[Axis, int] = field(default_factory=dict)
    edits: list[tuple[Callable[[Input], bool], Edit]] = field(default_factory=list)
    upstream: list[Edit] = field(default_factory=list)


def is_shared_input(value: object) -> bool:
    """Whether a global or a class's attribute is a size, a shape or data for the tests."""
    return type(value) is int or is_shape(value) or bool(_tensors_in(value))


def is_shape(value: object) -> bool:
    is_sequence = type(value) in (tuple, list, torch.Size) and 0 < len(value) <= 6  # type: ignore[arg-type]
    return is_sequence and all(type(n) is int and n > 0 for n in value)  # type: ignore[attr-defined]


class Inputs:
    """One object serves every run of a process.

    Attributes:
        survey: What the last run stated, if it was made with no changes.
        has_missed: Whether the last run went on past an assertion that failed.
        lacks_its_error: Whether it failed where it expects an error or a warning.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._comparisons = recorder, 0
        self._changes, self._is_on, self._is_surveying = Changes(), False, False
        self._made: dict[int, tuple[Tensor, Tensor]] = {}
        self._fatal: BaseException | None = None
        self.survey, self.has_missed, self.lacks_its_error = Survey(), False, False

    @contextmanager
    def changed(self, changes: Changes | None) -> Iterator[None]:
        self._changes, self._is_on, self._is_surveying = changes or Changes(), True, changes is None
        self.survey, self.has_missed, self.lacks_its_error = Survey(), False, False
        self.passed()
        try:
            with editing_upstream(self._upstream):
                yield
        finally:
            self._changes, self._is_on, self._is_surveying = Changes(), False, False
            self._made, self._fatal = {}, None

    def named(self, name: str, value: Any) -> Any:
        return self._value(self.survey.named, name, value)

    def of_helper(self, name: str, value: Any) -> Any:
        return self._value(self.survey.of_helpers, name, value)

    def option(self, name: str, value: Any) -> Any:
        return self._value(self.survey.options, name, value)

    def shared(self, name: str, value: Any) -> Any:
        """A global's size follows that of the tensors which were made from it at import."""
        if type(value) is int:
            sizes = self._changes.sizes.items()
            value = next((new for axis, new in sizes if axis.size == value), value)
        return self.of_helper(name, value)

    def of_class(self, name: str, owner: object, value: Any) -> Any:
        """What an instance holds was drawn or stated in code that has hooks of its own."""
        is_shared = name not in getattr(owner, "__dict__", ()) and is_shared_input(value)
        return self.shared(name, value) if is_shared else value

    def number(self, place: Place | None, value: int) -> int:
        if self._is_surveying:
            self.survey.numbers.add((value, place))
        return self._size(value, place)

    def drawn(self, name: str, value: Any) -> Any:
        return self._tensor(Input(name, "drawn", value)) if _is_plain(value) else value

    def filled(self, name: str, value: Any) -> Any:
        return self._tensor(Input(name, "filled", value)) if _is_plain(value) else value

    @contextmanager
    def expecting_an_error(self) -> Iterator[None]:
        self.survey.expects_an_error = True
        try:
            yield
        except BaseException:
            self.lacks_its_error = True
            raise

    def passed(self) -> None:
        self._comparisons = self._recorder.calls

    def must_stop(self, is_ordering: bool) -> bool:
        """A failed assertion ends the test, unless the recorded errors can judge it instead."""
        error, has_compared = sys.exc_info()[1], self._recorder.calls != self._comparisons
        is_varied = self._is_on and not self._is_surveying
        is_of_values = is_ordering or (has_compared and not _OF_FORM.search(str(error)))
        if not is_varied or error is self._fatal or not is_of_values:
            self._fatal = error
            return True
        self.has_missed = True
        self.passed()
        return False

    def _value(self, seen: dict[str, Any], name: str, value: Any) -> Any:
        if self._is_on and _tensors_in(value):
            return self._given(name, value)
        if self._is_surveying:
            seen.setdefault(name, value)
        values = self._changes.values
        if name in values:
            return values[name]
        if not is_shape(value):
            return value
        places = ((n, (i, i - len(value))) for i, n in enumerate(value))
        return type(value)([values.get((name, at[0]), self._size(n, at)) for n, at in places])

    def _size(self, size: int, place: Place | None) -> int:
        sizes = self._changes.sizes.items()
        return next((new for axis, new in sizes if axis.holds(size, place)), size)

    def _given(self, name: str, value: Any) -> Any:
        """A tensor that tests share is copied, once in a run, so that no change outlives that."""

        def give(old: Tensor) -> Tensor:
            if id(old) not in self._made:
                new = old.detach().clone()
                for dim, size in enumerate(old.shape):
                    if (wanted := self._size(size, (dim, dim - old.dim()))) != size:
                        new = new.index_select(dim, torch.arange(wanted, device=old.device) % size)
                new = self._tensor(Input(name, "given", new.requires_grad_(old.requires_grad)))
                self._made[id(old)] = old, new
            return self._made[id(old)][1]

        return pytree.tree_map_only(_is_plain, give, value)

    def _tensor(self, one: Input) -> Tensor:
        new: Tensor = one.tensor
        if self._is_surveying and len(self.survey.tensors) < _MOST_TENSORS:
            self.survey.tensors.append(one._replace(tensor=new.detach().clone()))
        for picks, edit in self._changes.edits:
            if new.numel() and picks(one):
                new = edit(new.detach())
                new.requires_grad_(one.tensor.requires_grad and new.is_floating_point())
        if self._is_on and (one.origin == "given" or len(self._made) < _MOST_TENSORS):
            self._made[id(new)] = new, new  # A fixture's tensor comes by again, as an argument.
        return new

    def _upstream(self, gradient: Tensor) -> Tensor:
        self.survey.upstream.add(gradient.dim())
        for edit in self._changes.upstream:
            gradient = edit(gradient)
        return gradient


def _is_plain(value: object) -> bool:
    return type(value) is Tensor and value.layout == torch.strided and value.grad_fn is None


def _tensors_in(value: object) -> list[Tensor]:
    if not isinstance(value, Tensor | tuple | list | dict):
        return []
    if not isinstance(value, Tensor) and len(value) > _MOST_LEAVES:
        return []
    return list(filter(_is_plain, pytree.tree_leaves(value)))
