"""A captured call under `torch.compile` or `torch.export`, which must agree with eager."""

from __future__ import annotations

import torch

from ulpwatch.engine.calls.observe import ValueKey
from ulpwatch.engine.calls.variant import Variant, call
from ulpwatch.engine.check import explained
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.invariants.guards import GuardedAllocations
from ulpwatch.engine.modes.base import load_mode
from ulpwatch.engine.modes.compile import WITHOUT_INDUCTOR
from ulpwatch.engine.testing.captured.trials import Trials
from ulpwatch.names import AS_CALLED


def try_mode(trials: Trials, name: str, has_backward: bool) -> str:
    """Gives why the op cannot be traced, or else records whether it agrees with eager."""
    if crash := trials.start(name):
        return crash.reason
    sample, agreement, pinned = trials.sample, trials.agreement, trials.launches.pinned({})
    mode = WITHOUT_INDUCTOR if name == "compile" and not trials.is_deep else load_mode(name)
    try:
        # Reruns of tests keep `torch.compile` from compiling.
        with torch.compiler.set_stance("default"), pinned, explained(mode, [sample]):
            program = mode.prepare([sample])
            if name != "compile":
                # Export drops a kernel that it cannot see, and keeps the `torch.empty` before it.
                # That memory may still hold the right answer.
                program.context = GuardedAllocations
            seen = call(
                Variant(sample, 1, program=lambda _: program, forward_only=not has_backward)
            )
    except Fault as fault:
        is_interpreted = name == "compile" and trials.launches.interpreted
        return f"with Triton's interpreter on, {fault}" if is_interpreted else str(fault)
    if getattr(program, "compiles", None) == 0:
        return "torch.compile traced nothing, as with TORCHDYNAMO_DISABLE set"

    def wanted(key: ValueKey) -> bool:
        is_hidden = key.role == "state" and key.source in seen.hidden
        return not is_hidden and (program.differentiates or key.role != "gradient")

    found = agreement.judge(seen, wanted=wanted)
    trials.record(AS_CALLED, name, f"{name} does not agree with eager", found)
    return ""
