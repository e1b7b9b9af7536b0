"""The names of derived inputs, and what the engine tells the supervisor about them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ulpwatch.names import AS_CALLED, DERIVATIONS, PROBES, unknown_name
from ulpwatch.report import InputOutcome, Output

#: In these stages the op itself is running, so a crash or a hang is the op's.
OP_STAGES = ("forward", "backward")
#: The same stage for a pytest test, in which its op cannot be told from its reference.
THE_TEST = "the test"

Symptom = Literal[
    "", "values", "nan", "form", "exception", "opcheck", "overrun", "crash", "timeout"
]


class Variation(NamedTuple):
    """One way in which a derived input differs from its case, such as `size x[1]=33`."""

    kind: str
    target: str
    value: str

    @property
    def family(self) -> str:
        """What it has in common with the same change to another value."""
        return f"{self.kind} {self.target}"

    def to(self, value: int) -> Variation:
        return self._replace(value=str(value))

    def __str__(self) -> str:
        return f"{self.family}={self.value}"


def input_name(variations: Iterable[Variation]) -> str:
    """A derived input's identity along the commits."""
    return " & ".join(map(str, sorted(variations, key=lambda v: (DERIVATIONS.index(v.kind), v))))


def is_of_a_probe(name: str) -> bool:
    """Whether a variant is a probe's, such as `layout with x transposed`, and no derived input."""
    return name.partition(" ")[0] in PROBES or name == AS_CALLED


def is_another_layout(name: str) -> bool:
    """Whether a variant's arguments lie otherwise in memory, which `.contiguous()` would undo."""
    if is_of_a_probe(name):
        return name.startswith("layout ")
    return any(part.startswith("stride ") for part in name.split(" & "))


def parse_input(name: str) -> tuple[Variation, ...]:
    """Raises ValueError for what is no derived input's name."""
    variations = []
    for part in name.split(" & "):
        kind, _, rest = part.strip().partition(" ")
        target, equals, value = rest.partition("=")
        if not (target.strip() and equals):
            raise ValueError(f"{name!r} is not the name of a derived input, such as 'size x[1]=33'")
        if kind not in DERIVATIONS:
            raise ValueError(unknown_name("kind of derived input", kind, DERIVATIONS))
        variations.append(Variation(kind, target.strip(), value.strip()))
    return tuple(variations)


@dataclass(frozen=True)
class Range:
    """A size or a count that can take any whole multiple of `step`.

    Attributes:
        words: What it is, such as "the last dimension of x".
        ordinary: Its value in the case.
        splits: Whether it parts from a dimension of another argument that the case keeps equal.
    """

    words: str
    ordinary: int
    step: int = 1
    splits: bool = False


@dataclass(frozen=True)
class Plan:
    """The derived inputs of one case in one mode.

    Attributes:
        inputs: Their names, in the order in which to try them.
        ranges: The families of variations that take a number.
        words: A clause for each other variation, such as "x has a row of zeros".
        guesses: The variations of which at most one in each family is likely to be legal.
        absurd: Those that take a number far from any that the case suggests.
        seconds: How long the op takes on the case's own input.
        unaffordable: The first of a test's inputs that its share of the work does not cover.
        error: Why there is no plan, if the harness failed to make one.
    """

    inputs: tuple[str, ...] = ()
    ranges: dict[str, Range] = field(default_factory=dict)
    words: dict[str, str] = field(default_factory=dict)
    guesses: tuple[str, ...] = ()
    absurd: tuple[str, ...] = ()
    seconds: float = 0.0
    unaffordable: str = ""
    error: str = ""


@dataclass(frozen=True)
class Trial:
    """What the op did with one derived input.

    Attributes:
        outcome: It is `untried` if the input is illegal or too large for the reference, `costly`
            if it is too much for the op, and `error` if the harness failed to build or judge it.
        reason: One sentence, unless it is right.
        ratio: Its error over the limit, which is above 1 if it is wrong.
        is_garbage: Whether it is wrong, with hardly a right digit in some element.
        inherited: Whether it is wrong only as the case's own input is.
        unconfirmed: Whether a test may fail on it only as it does not suit what the test expects.
        sizes: The value of each range that is not at its ordinary one.
        implied: The fixed variations that hold for it as a side effect, such as empty segments.
        arguments: The shapes and dtypes of the tensors, as text.
        snippet: A check that holds the op to this input.
        output: The figures of the tensor that is wrong.
        seconds: How long the op took, but for the seconds that it spent `compiling`.
        bits: What it adds to the `variants` of its result's `bits`.
    """

    outcome: InputOutcome | Literal["untried", "costly", "error"]
    reason: str = ""
    symptom: Symptom = ""
    ratio: float = 0.0
    is_garbage: bool = False
    inherited: bool = False
    unconfirmed: bool = False
    sizes: dict[str, int] = field(default_factory=dict)
    implied: tuple[str, ...] = ()
    arguments: str = ""
    snippet: str = ""
    output: Output | None = None
    seconds: float = 0.0
    compiling: float = 0.0
    bits: dict[str, float] = field(default_factory=dict)

    @property
    def is_loud(self) -> bool:
        """Whether its fault is anything but wrong values, which a caller would not notice."""
        return self.symptom not in ("values", "nan")

    @property
    def own_outcome(self) -> str:
        """The outcome, apart from any fault that the case's own input has too."""
        return "right" if self.inherited else self.outcome
