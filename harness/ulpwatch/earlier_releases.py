"""Brings a result that an earlier release wrote into today's form, as it is read."""

from __future__ import annotations

from dataclasses import replace

from ulpwatch.report import Remarks, Result


def upgraded(result: Result) -> Result:
    """The first release mixed a comparison's remarks with the measurement's own."""
    if result.measured or result.change in (None, "removed"):
        return result
    return replace(result, measured=Remarks("" if result.status == "pass" else result.reason))
