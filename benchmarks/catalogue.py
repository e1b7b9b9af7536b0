"""Scores ulpwatch beside `assert_close` plus opcheck on the catalogue of changes.

    python benchmarks/catalogue.py [--seeds 20]

ulpwatch compares each change's report with the one from before it, at its default settings. The
peer runs the changed op once: `assert_close` at its default tolerances on outputs, gradients under
a random upstream gradient, mutated arguments and state, and `opcheck` on each custom op called.
"""

from __future__ import annotations

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ulpwatch import Case, codec
from ulpwatch.report import Report

CATALOGUE = Path(__file__).resolve().parents[1] / "tests/harness/catalogue"


def side(name: str) -> dict[str, str]:
    return os.environ | {"CATALOGUE_SIDE": name, "PYTHONDONTWRITEBYTECODE": "1"}


def ours(*arguments: str) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "before.json"), Path(folder, "after.json")
        command = [sys.executable, "-m", "ulpwatch", "check", *arguments, "--json"]
        for name, more in [("before", [before]), ("after", [after, "--baseline", before])]:
            done = subprocess.run(
                [*command, *map(str, more)],
                cwd=CATALOGUE,
                env=side(name),
                capture_output=True,
                text=True,
            )
            if done.returncode not in ((0,) if name == "before" else (0, 1)):
                sys.exit(f"the catalogue fails {name} its changes:\n{done.stdout}")
        return codec.loads(after.read_text())


def peer_flags(case: Case) -> bool:
    import torch
    from torch.utils import _pytree as pytree
    from torch.utils._python_dispatch import TorchDispatchMode

    calls: dict[Any, Any] = {}

    class Calls(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if op.namespace == "catalogue":
                calls.setdefault(op, [x.detach().clone() for x in args])
            return op(*args, **(kwargs or {}))

    def run(function: Any) -> list[Any]:
        torch.manual_seed(1)
        args, found = copy.deepcopy(case.args), []
        is_module = isinstance(function, torch.nn.Module)
        optimizer = case.optimizer(list(function.parameters())) if case.optimizer else None
        for _ in range(case.steps):
            outputs = [x for x in pytree.tree_leaves(function(*args)) if x is not None]
            if wanted := [x for x in outputs if x.requires_grad]:
                torch.autograd.backward(wanted, [torch.randn_like(x) for x in wanted])
            if optimizer is not None:
                optimizer.step()
                optimizer.zero_grad()
            found += [] if case.random else [*outputs, *args, *(x.grad for x in args)]
        state = function.state_dict() if is_module else {}
        return [*found, *(state[name] for name in sorted(state) if name in shared)]

    shared = case.reference.state_dict() if isinstance(case.reference, torch.nn.Module) else {}
    if isinstance(case.op, torch.nn.Module):
        case.op.load_state_dict(shared, strict=False)
    try:
        with Calls():
            got = run(case.op)
        torch.testing.assert_close(got, run(case.reference))
        for op, args in calls.items():
            if op is case.op:
                args = copy.deepcopy(case.args)
            torch.library.opcheck(op, tuple(args))
    except Exception:
        return True
    return False


def peer() -> dict[str, bool]:
    """Runs in a process of its own, as the catalogue reads its side when it is imported."""
    import torch

    from ulpwatch.engine.cases.collect import collect

    suites = [str(path) for path in sorted(CATALOGUE.glob("[a-z]*.py"))]
    flagged = {}
    for name, spec in collect(suites, lambda _: None).specs.items():
        torch.manual_seed(0)
        draws = [spec.values | spec.chosen(draw) for draw in range(spec.period)]
        flagged[name] = any(peer_flags(spec.declaration.build(**values)) for values in draws)
    return flagged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="repeats of the harmless changes")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        print(json.dumps(peer()))
        return

    report = ours()
    output = subprocess.check_output([sys.executable, __file__, "--peer"], env=side("after"))
    by_case = json.loads(output.splitlines()[-1])
    print(f"{'change':48}{'ulpwatch':10}assert_close + opcheck")
    for kind in ("faulty", "harmless"):
        rows = {}
        for check in dict.fromkeys(r.check for r in report.results if r.check.startswith(kind)):
            results = [result for result in report.results if result.check == check]
            rows[check] = any(r.newly_wrong for r in results), any(by_case[r.case] for r in results)
            print(f"{check:48}" + "".join(f"{'flagged' if x else '-':10}" for x in rows[check]))
        totals = [f"{sum(column)} of {len(rows)}" for column in zip(*rows.values(), strict=True)]
        print(f"{kind.upper():48}{totals[0]:10}{totals[1]}\n", flush=True)

    alarms = compared = 0
    for seed in range(1, arguments.seeds + 1):
        results = ours("harmless.py", "--mode", "eager", "--seed", str(seed)).results
        compared += len(results)
        for result in results:
            if result.newly_wrong:
                alarms += 1
                print(f"seed {seed}: {result.case}: {result.reason}", flush=True)
    print(f"{alarms} false alarms in {compared} harmless comparisons over {arguments.seeds} seeds")


if __name__ == "__main__":
    main()
