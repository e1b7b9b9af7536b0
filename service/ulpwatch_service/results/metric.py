"""What a history can show. Pure."""

from typing import Literal, NamedTuple, get_args

#: The case of a series that holds the worst figure among a check's cases.
WHOLE_CHECK = ""
#: A bias is kept beside its error, in that series. An `input` is a derived input or a probe's
#: call, whose error over its limit is in no series.
Shown = Literal["error", "bias", "time", "bandwidth", "memory", "compile", "input"]
SHOWN: tuple[Shown, ...] = get_args(Shown)


class Metric(NamedTuple):
    """One figure of one case, such as the error of its output.

    Attributes:
        part: The output of an error or a bias, the direction of a benchmark's figure, or the
            name of an input.
    """

    check: str
    case: str
    figure: Shown
    part: str
