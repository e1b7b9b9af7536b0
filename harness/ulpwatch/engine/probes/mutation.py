"""Finds an op that writes over something that the reference leaves alone."""

from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.reference import evaluate
from ulpwatch.report import ProbeStatus


def probe(context: ProbeContext) -> ProbeStatus:
    for sample, seen in context.runs:
        changed = [key for key in seen.values if key.role == "argument"]
        if not changed and not seen.clobbered:
            continue
        right, _ = evaluate.in_fp64(sample, seen.steps, seen.through)
        for key in changed:
            if key not in right.values:
                raise context.fault(f"the op mutates its {key}, and the reference does not")
        for name in seen.clobbered:
            if name not in right.clobbered:
                raise context.fault(f"backward mutates {name}, which its caller may still need")
    return "pass"
