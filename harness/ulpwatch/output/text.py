"""Writing times, figures and other people's text, for the terminal, GitHub and the pages alike."""

from __future__ import annotations

import re

from ulpwatch.report import INFINITE_ERROR

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))
# Control characters but for tab and newline, then the marks that reorder a line or break it.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)


def printable(text: str) -> str:
    """Replaces the characters that a terminal would obey or that XML would refuse."""
    return _UNPRINTABLE.sub("\ufffd", text)


def number(value: float) -> str:
    """Three significant digits."""
    if abs(value) >= INFINITE_ERROR:
        return "∞" if value > 0 else "−∞"
    rounded = float(f"{value:.3g}") + 0.0  # Adding zero turns -0.0 into 0.0.
    text = f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e6 else f"{rounded:.3g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", "−")


def duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds // 3600:.0f} h {seconds % 3600 // 60:.0f} min"
    if seconds >= 120:
        return f"{seconds // 60:.0f} min {int(seconds % 60)} s"
    if seconds == 0:
        return "0"
    seconds = float(f"{seconds:.3g}")
    size, unit = next((u for u in _TIME_UNITS if seconds >= u[0]), (1e-9, "ns"))
    return f"{number(seconds / size)} {unit}"
