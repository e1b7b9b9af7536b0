"""A hash of what a passing result measured, so that a comparison need not unpack equal results.

Equal outlines mean equal measurements. Unequal ones say nothing, as two releases may hash one
measurement differently, so those results are unpacked and go through the comparison rule.
"""

import hashlib
from typing import Any, Literal

from pydantic_core import to_json

from ulpwatch.report import Result

#: The durations differ on every run, and a carried result is stored without its details.
#: The audit moves with the tests' line numbers, and no comparison reads it.
_NOT_HASHED: dict[str, Any] = {
    "audit": True,
    "carried": True,
    "reach": True,
    "seconds": True,
    "compile_seconds": True,
    "outputs": {"__all__": {"detail"}},
    "bits": True,
    "same_bits": True,
    "explored_in_rematch": True,
}
_HASH_BYTES = 16


def outline_of(result: Result) -> bytes | None:
    """None unless it simply passed: a failure, a finding, a retry or a time has more to say."""
    measured = result.measurement
    if measured.status != "pass" or measured.timings or measured.flaky or measured.findings:
        return None
    return hashlib.blake2b(to_json(measured, exclude=_NOT_HASHED), digest_size=_HASH_BYTES).digest()


def quiet_change(old: bytes | None, new: bytes | None) -> Literal["same"] | None:
    """None means that only the comparison rule can tell."""
    return "same" if old and old == new else None
