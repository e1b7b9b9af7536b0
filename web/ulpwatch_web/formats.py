"""Figures as people read them."""

from collections.abc import Callable
from typing import NamedTuple

from ulpwatch.names import MODES, is_op, is_test
from ulpwatch.output.text import duration, number
from ulpwatch.report import INFINITE_ERROR
from ulpwatch_service.results.metric import Shown


def brief(value: float) -> str:
    """Writes a number in about four characters, for a small cell."""
    if value >= INFINITE_ERROR:
        return "∞"
    if value >= 1000:
        return f"{value:.0e}".replace("e+0", "e").replace("e+", "e")
    return f"{value:.0f}" if value >= 10 or value < 0.005 else f"{value:.{1 if value >= 1 else 2}f}"


def size(count: int) -> str:
    for scale, unit in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if count >= scale:
            return f"{number(count / scale)} {unit}"
    return f"{count} B"


def heading(check: str) -> str:
    """A check's name over a narrow column. A file's or an op's is shortened to its own part."""
    if is_op(check):
        return check.removesuffix(".forward").rpartition(".")[2]
    if not is_test(check):
        return check
    return check.rpartition("/")[2].removesuffix(".py").removeprefix("test_")


def mode_rank(mode: str) -> tuple[int, str]:
    """Sorts modes in the harness's order."""
    return MODES.index(mode) if mode in MODES else len(MODES), mode


class FigureFormat(NamedTuple):
    """How one kind of figure is written.

    Attributes:
        per: How many of its stored unit make one of `unit`.
        tick: Writes a value that is in `unit`.
    """

    name: str
    unit: str
    per: float = 1
    tick: Callable[[float], str] = number

    def say(self, stored: float) -> str:
        return f"{self.tick(stored / self.per)} {self.unit}".replace(" ×", "×").strip()


FIGURE_FORMATS: dict[Shown, FigureFormat] = {
    "error": FigureFormat("Error", "ULP"),
    "bias": FigureFormat("Bias", "ULP"),
    "time": FigureFormat("Median time", "", tick=duration),
    "bandwidth": FigureFormat("Bandwidth", "GB/s", 1e9),
    "memory": FigureFormat("Peak memory", "MiB", 2**20),
    "compile": FigureFormat("Compile time", "", tick=duration),
    "input": FigureFormat("Error over its limit", "× its limit"),
}
