"""Figures as people read them."""

from ulpwatch.report import INFINITE_ERROR

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))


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


def size(count: int) -> str:
    for scale, unit in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if count >= scale:
            return f"{number(count / scale)} {unit}"
    return f"{count} B"
