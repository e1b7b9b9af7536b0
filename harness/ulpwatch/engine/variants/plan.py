"""Chooses a case's derived inputs, and builds one from its name.

The choice depends on the case and its reference alone, so that two commits plan the same inputs.
"""

from __future__ import annotations

import importlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from ulpwatch.engine.cases.sample import Sample, derive_seed
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.derivation import Derivation, DerivedInput, Scale
from ulpwatch.engine.variants.kinds import dtype, loss_scale
from ulpwatch.engine.variants.source import Source, keeps_structure
from ulpwatch.names import DERIVATIONS
from ulpwatch.trial import Plan, Variation, input_name

_QUICK_SIZES = (33, 1, 257, 17, 1025, 3, 8, 100, 4104, 0)
_DEEP_SIZES = (
    *(2, 5, 7, 15, 16, 24, 31, 32, 48, 63, 64, 65, 80, 96, 127, 128, 129, 192, 255, 256, 384),
    *(511, 512, 513, 1000, 1023, 1024, 2047, 2049, 4096, 4097, 8193, 16385, 32768, 32769),
    *(65535, 65536, 65537, 131073),
)
#: Triton's interpreter keeps these as integers, and does arithmetic on their raw bits.
_NOT_INTERPRETED = ("torch.bfloat16", "torch.float8")


@dataclass(frozen=True)
class _Budget:
    """How much one depth tries.

    Attributes:
        work: A case gets as many single changes as its reference could answer with this much.
    """

    singles: int
    pairs: int
    work: int


_BUDGETS = {"quick": _Budget(120, 20, 400_000_000), "deep": _Budget(600, 250, 8_000_000_000)}
_FEWEST = 16


class Derivations:
    """Every change that can be made to one case."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.fixed: dict[Variation, Derivation] = {}
        self.scales: dict[Variation, Scale] = {}
        # Probes and derived inputs run in eager mode. Other modes only get what is theirs alone.
        for kind in DERIVATIONS if source.mode.probes else ["alias"]:
            module = importlib.import_module(f"ulpwatch.engine.variants.kinds.{kind}")
            for one in module.derive(source):
                target = one.target.replace("=", ":").replace(" & ", "&")
                if isinstance(one, Scale):
                    self.scales[Variation(kind, target, "")] = one
                else:
                    self.fixed[Variation(kind, target, one.value)] = one

    def plan(self, depth: str) -> Plan:
        budget, quick = _BUDGETS[depth], self._singles(deep=False)
        affordable = max(_FEWEST, budget.work // max(1, self.source.work))
        singles = quick[: _BUDGETS["quick"].singles]
        if depth == "deep":
            singles = list(dict.fromkeys([*singles, *self._singles(deep=True)]))
        singles = singles[: min(budget.singles, affordable)]
        pairs = list(self._quick_pairs(singles))
        if depth == "deep":
            pairs = [*pairs[: _BUDGETS["quick"].pairs], *self._deep_pairs(singles)]
        names = list(dict.fromkeys(map(input_name, pairs)))[: min(budget.pairs, affordable // 4)]
        return Plan(
            inputs=(*map(str, singles), *names),
            ranges={key.family: scale.range for key, scale in self.scales.items()},
            words={str(key): one.words for key, one in self.fixed.items()},
            guesses=tuple(str(key) for key, one in self.fixed.items() if one.guess),
            absurd=tuple(str(key) for key, one in self.fixed.items() if one.absurd),
        )

    def build(self, variations: Sequence[Variation]) -> DerivedInput:
        derived = DerivedInput(self.source.sample, self.source.steps)
        targets = [variation.target for variation in variations if variation.kind == "size"]
        for variation in sorted(variations, key=self._order):
            if variation.kind != "parameter" and not self.source.has_arguments_of(derived.sample):
                raise NotDerivable("with those parameters the case has other arguments")
            before = derived.sample
            if scale := self._scale(variation):
                derived = scale.apply(derived, int(variation.value), targets)
            elif variation in self.fixed:
                derived = self.fixed[variation].apply(derived)
            else:
                raise NotDerivable(f"this case has no derived input {str(variation)!r}")
            keeps_it = variation.kind in ("parameter", "broadcast")
            if not (keeps_it or keeps_structure(before, derived.sample)):
                raise NotDerivable("it changes an argument whose structure must be kept")
        if self.source.launches.interpreted:
            new_types = _types_in(derived.sample) - _types_in(self.source.sample)
            if any(name.startswith(_NOT_INTERPRETED) for name in new_types):
                raise NotDerivable("Triton's interpreter cannot compute in that dtype")
        if not self.source.is_legal(derived.sample):
            raise NotDerivable("the case's `legal` rejects it")
        return derived

    def sizes(self, sample: Sample) -> dict[str, int]:
        """The value of each range that is not at its ordinary one."""
        if not self.source.has_arguments_of(sample):
            return {}
        found = {key.family: (s.read(sample), s.range.ordinary) for key, s in self.scales.items()}
        return {family: n for family, (n, usual) in found.items() if n is not None and n != usual}

    def implied(self, sample: Sample) -> tuple[str, ...]:
        """The fixed changes that hold for a sample and not for the ordinary one."""
        return tuple(
            str(key)
            for key, one in self.fixed.items()
            if self.source.has_arguments_of(sample)
            if one.holds(sample) and not one.holds(self.source.sample)
        )

    def _scale(self, variation: Variation) -> Scale | None:
        return (
            self.scales.get(variation._replace(value="")) if variation.value.isdecimal() else None
        )

    def _order(self, variation: Variation) -> tuple[int, float]:
        """What shrinks comes before what grows, so that no tensor is large on the way."""
        scale = self._scale(variation)
        growth = int(variation.value) / scale.range.ordinary if scale else 0
        return DERIVATIONS.index(variation.kind), growth

    def _singles(self, *, deep: bool) -> list[Variation]:
        """Each family's first, then each one's second, so that a short budget covers them all."""
        families: dict[str, list[Variation]] = {
            key.family: [key.to(n) for n in _ladder(scale, deep)]
            for key, scale in self.scales.items()
        }
        for key, one in self.fixed.items():
            if deep or not one.deep:
                families.setdefault(key.family, []).append(key)
        return [x for turn in itertools.zip_longest(*families.values()) for x in turn if x]

    def _quick_pairs(self, singles: Sequence[Variation]) -> Iterator[tuple[Variation, ...]]:
        """A long outer dimension, a short and odd inner one, and each flag, two at a time."""
        chosen = [key.to(_rounded(s, 17 if s.innermost else 257)) for key, s in self.scales.items()]
        chosen += [key for key, one in self.fixed.items() if one.pairs]
        return _pairs([key for key in chosen if key in singles])

    def _deep_pairs(self, singles: Sequence[Variation]) -> Iterator[tuple[Variation, ...]]:
        # Gradients that underflow in fp16 show only where they are small, so on a large tensor.
        half = Variation("dtype", dtype.ALL, "float16")
        scaled = Variation("loss_scale", loss_scale.TARGET, str(loss_scale.SCALE))
        if scaled in self.fixed:
            others = [one for one in (scaled, half) if one in self.fixed]
            yield from ((key.to(_longest(scale)), *others) for key, scale in self.scales.items())
        sizes = {
            key.to(_rounded(s, n)) for key, s in self.scales.items() for n in (1, 17, 257, 1025)
        }
        chosen = [key for key in singles if key in sizes or key in self.fixed]
        yield from sorted(_pairs(chosen), key=lambda pair: derive_seed(input_name(pair)))


def _types_in(sample: Sample) -> set[str]:
    dtypes = (getattr(leaf, "dtype", leaf) for leaf in sample.leaves)
    return {str(dtype) for dtype in dtypes if isinstance(dtype, torch.dtype)}


def _pairs(chosen: Sequence[Variation]) -> Iterator[tuple[Variation, ...]]:
    """Those among the first few come first."""
    for number, second in enumerate(chosen):
        yield from ((first, second) for first in chosen[:number] if first.family != second.family)


def _rounded(scale: Scale, size: int) -> int:
    return -(-size // scale.range.step) * scale.range.step


def _longest(scale: Scale) -> int:
    """Past 65,536, and as well aligned as the case is, so that only its length is new."""
    return _rounded(scale, 65536 + math.gcd(scale.range.ordinary, 16))


def _ladder(scale: Scale, deep: bool) -> list[int]:
    usual = scale.range.ordinary
    sizes = [*_QUICK_SIZES[:5], 2 * usual, _longest(scale), *_QUICK_SIZES[5:], 3 * usual // 2]
    sizes += [usual - 1, usual + 1, *_DEEP_SIZES] if deep else []
    rounded = dict.fromkeys(_rounded(scale, size) for size in sizes)
    return [size for size in rounded if size != usual]
