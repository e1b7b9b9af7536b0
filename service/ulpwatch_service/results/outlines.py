"""A passing check's result in brief, so that comparing two commits need not unpack most of them.

An outline holds the few figures that move when an op's bits change, and a hash of everything else
that `ulpwatch.verdict.compare` looks at.
"""

import hashlib
from array import array
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal

from pydantic_core import from_json, to_json

from ulpwatch.records import assemble
from ulpwatch.report import Figures, Result
from ulpwatch.verdict.accuracy import is_under_floors, stress_worsened, worsening

_MOVING = ("rms", "max", "bias", "peak", "rms_noise", "bias_noise")
_moving_values = attrgetter(*_MOVING)
_NOT_HASHED: dict[str, Any] = dict.fromkeys(("seconds", "compile_seconds", "stress"), True) | {
    "outputs": {"__all__": {"detail", "digest", "plain", "count", *_MOVING}}
}
_HASH_BYTES = 10


def outline_of(result: Result) -> bytes | None:
    """The hash of the rest, that of the bits, each output's precision, and then the figures.

    None for a result that must always be unpacked.
    """
    measured = result.measurement
    if measured.status != "pass" or measured.timings or measured.flaky:
        return None
    outputs, stress = measured.outputs, measured.stress
    rest = to_json(measured, exclude=_NOT_HASHED) + to_json(list(stress))
    if measured.node_id:  # A test's errors have a rule of their own, so only equal ones match.
        return _hash(rest + to_json(outputs, exclude={"__all__": {"detail"}}))
    figures = array("d", [x for output in outputs for x in _moving_values(output)])
    figures.extend(stress.values())
    bits = to_json([output.digest for output in outputs])
    precisions = to_json([output.precision for output in outputs])
    return _hash(rest) + _hash(bits) + precisions + b"\n" + figures.tobytes()


def from_fingerprint(fingerprint: str) -> bytes | None:
    """An outline that matches only that of an equal fingerprint."""
    return _hash(fingerprint.encode()) if fingerprint else None


def quiet_change(old: bytes | None, new: bytes | None) -> Literal["same", "changed"] | None:
    """How `new` compares, if that is all there is to say. Otherwise None."""
    if not (old and new) or old[:_HASH_BYTES] != new[:_HASH_BYTES]:
        return None
    if old == new:
        return "same"
    names, _, figures = new[2 * _HASH_BYTES :].partition(b"\n")
    precisions: list[str] = from_json(names)
    before, after = array("d", old[len(old) - len(figures) :]), array("d", figures)
    for number, precision in enumerate(precisions):
        at = number * len(_MOVING)
        was, now = before[at : at + len(_MOVING)], after[at : at + len(_MOVING)]
        if is_under_floors(precision, *was[:4]) and is_under_floors(precision, *now[:4]):
            continue
        one, other = _figures(was), _figures(now)
        if worsening(precision, one, other) or worsening(precision, other, one):
            return None
    for at in range(len(precisions) * len(_MOVING), len(after)):
        if stress_worsened(precisions, before[at], after[at]):
            return None
    return "same" if old[: 2 * _HASH_BYTES] == new[: 2 * _HASH_BYTES] else "changed"


def _figures(values: Sequence[float]) -> Figures:
    named = zip(_MOVING, values, strict=True)
    return assemble(Figures, dict(named, approximation=None))


def _hash(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_HASH_BYTES).digest()
