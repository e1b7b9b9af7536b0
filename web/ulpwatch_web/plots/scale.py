"""A plot's vertical axis, with rows of their own for zero, infinity and failure.

Plotly's log axis drops zero, and one infinite error would flatten every other point. So values
are placed here, on a plain axis where the measured ones span 0 to 1.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ulpwatch.report import INFINITE_ERROR

_ROW = 0.16
_WIDEST_LINEAR_RATIO = 50
_MOST_TICKS = 5
_SMALLEST = 1e-30  # Less is drawn as zero, so that no power of ten underflows.
_LARGEST = INFINITE_ERROR / 10  # More is drawn here, so that no tick is taken for infinity.


@dataclass(frozen=True)
class Scale:
    """A vertical axis, which maps each value to a height.

    Attributes:
        marks: The values that get a tick. The first is placed at 0 and the last at 1.
        signed: Some values are negative, so zero is at 0.5 and the marks are mirrored below it.
    """

    marks: tuple[float, ...]
    logarithmic: bool
    has_zero: bool
    has_infinity: bool
    has_failures: bool
    signed: bool

    @classmethod
    def fit(cls, values: Iterable[float], has_failures: bool) -> "Scale":
        given = list(values)
        values = [abs(value) for value in given]
        measured = [min(value, _LARGEST) for value in values if _SMALLEST <= value < INFINITE_ERROR]
        low, high = min(measured, default=1.0), max(measured, default=1.0)
        logarithmic = high > low * _WIDEST_LINEAR_RATIO
        signed = any(value <= -_SMALLEST for value in given)
        most = _MOST_TICKS // 2 if signed else _MOST_TICKS
        return cls(
            marks=_decades(low, high, most) if logarithmic else _steps(high, most),
            logarithmic=logarithmic,
            has_zero=any(value < _SMALLEST for value in values),
            has_infinity=any(value >= INFINITE_ERROR for value in values),
            has_failures=has_failures,
            signed=signed,
        )

    def place(self, value: float | None) -> float:
        """None stands for a failure that left no figure."""
        if value is None:
            return self.place(INFINITE_ERROR if self.has_infinity else self.marks[-1]) + _ROW
        if self.signed:
            return 0.5 + math.copysign(self._unsigned(abs(value)) - self._unsigned(0), value) / 2
        return self._unsigned(value)

    def ticks(self, label: Callable[[float], str]) -> dict[float, str]:
        signs = (1, -1) if self.signed else (1,)
        ticks = {self.place(s * mark): label(s * mark) for mark in self.marks for s in signs}
        if self.has_infinity:
            ticks |= {
                self.place(sign * INFINITE_ERROR): "∞" if sign > 0 else "−∞" for sign in signs
            }
        if self.has_zero or self.signed:
            ticks[self.place(0)] = "0"
        if self.has_failures:
            ticks[self.place(None)] = "failed"
        return ticks

    def _unsigned(self, value: float) -> float:
        if value >= INFINITE_ERROR:
            return 1 + _ROW
        if value < _SMALLEST:
            return -_ROW if self.logarithmic else 0.0
        value = min(value, _LARGEST)
        if self.logarithmic:
            return math.log(value / self.marks[0]) / math.log(self.marks[-1] / self.marks[0])
        return value / self.marks[-1]


def _steps(high: float, most: int) -> tuple[float, ...]:
    unit = 10.0 ** math.floor(math.log10(high / most))
    step = next(unit * n for n in (1, 2, 5, 10, 20) if unit * n * most >= high)
    return tuple(step * i for i in range(math.ceil(high / step) + 1))


def _decades(low: float, high: float, most: int) -> tuple[float, ...]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    stride = math.ceil((last - first) / most)
    count = math.ceil((last - first) / stride)
    return tuple(10.0 ** (last - stride * i) for i in range(count, -1, -1))
