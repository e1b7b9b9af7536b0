"""Finds an op that writes over something that the reference leaves alone."""

from ulpwatch.engine.cases.arguments import UPSTREAM, line_to_add
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.reference import evaluate


def probe(context: ProbeContext) -> None:
    found: dict[str, str] = {}
    for sample, seen in context.runs:
        changed = [key for key in seen.values if key.role == "argument"]
        if not changed and not seen.clobbered:
            continue
        right, _ = evaluate.in_fp64(sample, seen.steps, seen.through)
        for key in changed:
            if key not in right.values:
                sentence = f"the op mutates its {key}, and the reference does not"
                found.setdefault(key.source, sentence)
        for name in seen.clobbered:
            if name not in right.clobbered:
                what = name.replace(UPSTREAM, "the upstream gradient of ", 1)
                found.setdefault(name, f"backward mutates {what}, which its caller may still need")
    problem = ""
    if found:
        line = line_to_add(context.case, "overwrites", found)
        problem = f"{next(iter(found.values()))}; if that is by design, say {line}"
    context.record("in the ordinary call", problem, [f"mutation of {name}" for name in found])
