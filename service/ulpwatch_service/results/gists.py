"""Enough of a result to tell that it has not moved, without unpacking it. Pure.

A gist is text: a hash of all that must be equal, the outputs' figures, and the stress figures.
"""

import hashlib
from typing import Any, Literal

from pydantic_core import from_json, to_json

from ulpwatch.report import Figures, Result
from ulpwatch.rules import stress_worsened, worsening


def gist_of(result: Result) -> str:
    """Empty for a result of which only `compare` can tell."""
    if result.status != "pass" or result.timings:
        return ""
    declared, outputs = result.declared_budget, result.outputs
    kinds = [(o.name, o.dtype, o.checksum, o.detached, declared and o.budget) for o in outputs]
    frame = repr((result.inputs, declared, result.probes, list(result.stress), kinds))
    figures = [
        (o.dtype, o.digest, o.rms, o.max, o.bias, o.peak, o.rms_noise, o.bias_noise)
        for o in outputs
    ]
    digest = hashlib.blake2b(frame.encode(), digest_size=8).hexdigest()
    return to_json([digest, figures, list(result.stress.values())]).decode()


def quiet_change(old: str, new: str) -> Literal["same", "changed"] | None:
    """What `compare` would say, if it is one of these and has no note. Else None."""
    if not (old and new):
        return None
    if old == new:
        return "same"
    (old_frame, before, old_stress), (frame, after, stress) = from_json(old), from_json(new)
    if old_frame != frame or any(map(_moved, before, after)):
        return None
    dtypes = [output[0] for output in after]
    if any(stress_worsened(dtypes, *pair) for pair in zip(old_stress, stress, strict=True)):
        return None
    return "same" if [o[1] for o in before] == [o[1] for o in after] else "changed"


def _moved(before: list[Any], after: list[Any]) -> bool:
    dtype, old, new = after[0], Figures(*before[2:]), Figures(*after[2:])
    return bool(worsening(dtype, old, new) or worsening(dtype, new, old))
