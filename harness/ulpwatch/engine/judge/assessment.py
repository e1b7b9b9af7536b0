"""What one call of an op, or several draws together, were found to be."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ulpwatch.report import INFINITE_ERROR, Approximation, InputOutcome, Output
from ulpwatch.trial import Symptom
from ulpwatch.verdict.accuracy import has_garbage

#: How many outputs of a result keep their histogram and map. Those that fail come first.
MAX_DETAILS = 8


@dataclass
class Assessment:
    """The figures of each value, and what is wrong with any of them.

    Attributes:
        faults: A sentence for each name that failed.
        doubts: A sentence for each value that is over its limit by no more than sampling explains.
        ratios: Each name's error over its limit, which is above 1 for exactly the faults.
        stray_nans: The faults with a NaN that no wider unit and no jump could excuse.
        symptom: What kind of fault the first is.
        refusal: How the op turned the input down, if it did.
        approximations: The relative error of each output that rounding alone does not explain.
    """

    outputs: dict[str, Output] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)
    stray_nans: set[str] = field(default_factory=set)
    symptom: Symptom = ""
    refusal: str = ""
    approximations: dict[str, Approximation] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def outcome(self) -> InputOutcome:
        if self.faults:
            return "wrong"
        if self.refusal:
            return "refused"
        return "doubtful" if self.doubts else "right"

    @property
    def ratio(self) -> float:
        """The highest, to three digits."""
        return float(f"{max(self.ratios.values(), default=0.0):.3g}")

    @property
    def is_garbage(self) -> bool:
        """Whether it is wrong, with hardly a right digit in some element."""
        return any(has_garbage(self.outputs[name]) for name in self.faults.keys() & self.outputs)

    @property
    def reason(self) -> str:
        """One sentence, unless it is right."""
        return next(iter([*self.faults.values(), *self.doubts.values()]), self.refusal)

    def fail(
        self, name: str, sentence: str, symptom: Symptom, ratio: float = INFINITE_ERROR
    ) -> None:
        self.faults.setdefault(name, sentence)
        self.ratios[name] = max(ratio, self.ratios.get(name, 0.0))
        self.symptom = self.symptom or symptom

    def together_with(self, other: Assessment) -> Assessment:
        """A copy that has the other's faults before its own."""
        return replace(
            self,
            faults=other.faults | self.faults,
            ratios=self.ratios | other.ratios,
            symptom=other.symptom or self.symptom,
        )

    def reported(self) -> tuple[Output, ...]:
        order = sorted(self.outputs, key=lambda name: name not in self.faults)
        return tuple(
            output if name in order[:MAX_DETAILS] else replace(output, detail=None)
            for name, output in self.outputs.items()
        )
