"""The engine's loop: it answers the supervisor's requests until the connection closes."""

from __future__ import annotations

import json
import secrets
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ulpwatch import codec
from ulpwatch.engine import environment
from ulpwatch.engine.bench import cores, kernel_timing
from ulpwatch.engine.bench.run import run_benchmark
from ulpwatch.engine.bench.workload import Stopwatch, Workload
from ulpwatch.engine.cases.arguments import declarations
from ulpwatch.engine.cases.collect import Collection, collect, loaded_modules
from ulpwatch.engine.check import run_check, with_faults
from ulpwatch.engine.device_faults import DeviceFault, settle, watching
from ulpwatch.engine.errors import Fault, Unsupported, summary, trace
from ulpwatch.engine.modes.base import load_mode
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.unfit import is_unfit
from ulpwatch.engine.variants.inputs import DerivedInputs
from ulpwatch.project.sources import Sources
from ulpwatch.report import UNFIT, CaseInfo, Measurement
from ulpwatch.trial import Plan, Trial

#: Process-wide settings that a case may change, as a getter and a setter each.
_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.is_grad_enabled, torch._C._set_grad_enabled),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
]


class RequestHandler:
    """The engine's side of the connection. Each request names the method that answers it."""

    def __init__(self, connection: socket.socket) -> None:
        self.stream = connection.makefile("rw", encoding="utf-8")
        self.collection = Collection()
        self.device = torch.device("cpu")
        self.seed = 0
        self.sources = Sources(Path.cwd(), ())
        self.settings: list[Any] = []
        self.draws: Draws | None = None
        self.explorer: DerivedInputs | None = None
        self.stopwatch: Stopwatch | None = None
        self.padding: list[bytearray] = []
        self.torch_threads: list[int] = []
        self.preloaded = set(sys.modules)

    def serve(self) -> None:
        handlers: dict[str, Callable[..., dict[str, Any]]] = {
            "load": self.load,
            "describe": self.describe,
            "plan": self.plan,
            "run": self.run,
            "derive": self.derive,
            "attempt": self.attempt,
            "ready": self.ready,
            "place": self.place,
            "turn": self.turn,
        }
        for line in self.stream:
            request = json.loads(line)
            try:
                with watching(self.device):
                    answer = handlers[request.pop("do")](**request)
            except DeviceFault as fault:
                print(trace(fault.__cause__ or fault), file=sys.stderr, flush=True)
                self._send(lost=f"caused a device fault ({fault})")
                return
            sys.stdout.flush()
            sys.stderr.flush()
            self._send(answer=answer, dynamo="torch._dynamo" in sys.modules)

    def _send(self, **message: Any) -> None:
        self.stream.write(json.dumps(message) + "\n")
        self.stream.flush()

    def stage(self, name: str) -> None:
        settle(self.device)  # So that a fault is laid to the stage that caused it.
        self._send(stage=name)

    def so_far(self, measured: Measurement) -> None:
        settle(self.device)
        self._send(so_far=codec.to_data(measured))

    def load(
        self, suites: list[str], own_files: list[str], device: str, seed: int
    ) -> dict[str, Any]:
        self.sources = Sources(Path.cwd(), (), set(map(Path, own_files)))
        try:
            self.device, self.seed = environment.choose_device(device), seed
        except ValueError as error:
            return {"cases": [], "errors": [str(error)]}
        environment.start_vector_maths()
        self.torch_threads = cores.other_threads()
        environment.forget_compiled_graphs()
        self.collection = collect(suites, self.stage)
        self.settings = [read() for read, _ in _SETTINGS]
        cases = [self._info(name) for name in self.collection.specs]
        return {"cases": codec.to_data(cases), "errors": self.collection.errors}

    def describe(self) -> dict[str, Any]:
        return environment.describe(self.device)

    def plan(self, case: str) -> dict[str, Any]:
        """The options of a case that the supervisor acts on. `run` reports a broken case."""
        try:
            built = self._draws(case).case
        except Fault:
            return {}
        known = built.known_failure
        leaves = pytree.tree_leaves((tuple(built.args), dict(built.kwargs)))
        tensors = [id(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        return {
            "modes": list(built.modes or ()),
            "known": known if isinstance(known, str | None) else dict(known),
            "random": built.random,
            "input": built.derived_input,
            "repeats_a_tensor": len(tensors) > len(set(tensors)),
        }

    def run(self, case: str, mode: str) -> dict[str, Any]:
        measured = Measurement(**vars(self._info(case)), mode=mode, status="pass")
        try:
            draws = self._draws(case)
            draws.require_device()
            measured = replace(
                measured,
                declared_budget=draws.case.budget and float(draws.case.budget),
                declarations=declarations(draws.case),
            )
            run = run_benchmark if measured.kind == "benchmark" else run_check
            measured = run(draws, load_mode(mode), measured, self)
        except Unsupported as cause:
            measured = replace(measured, status="unsupported", reason=str(cause))
        except Fault as fault:
            measured = with_faults(measured, {fault.name: str(fault)})
            if is_unfit(fault, self.sources.is_test_code):
                measured = with_faults(measured, {UNFIT: str(fault)})
            measured = replace(
                measured, traceback=trace(fault.__cause__) if fault.__cause__ else ""
            )
        except Exception as error:
            reason = f"the harness could not judge this case: {summary(error)}"
            measured = replace(with_faults(measured, {"harness": reason}), traceback=trace(error))
        modules = {k: path for k, path in loaded_modules().items() if k not in self.preloaded}
        profiled = measured.kind == "benchmark" and kernel_timing.applies_to(self.device)
        return {"measurement": codec.to_data(measured), "modules": modules, "profiled": profiled}

    def derive(self, measured: Any, depth: str) -> dict[str, Any]:
        """Plans a case's derived inputs, and makes it the one that `attempt` tries them on."""
        self.explorer, ordinary = None, codec.from_data(Measurement, measured)
        try:
            self.explorer = DerivedInputs(self._draws(ordinary.case), ordinary, self.stage)
            plan = self.explorer.derivations.plan(depth)
        except Exception as error:
            plan = Plan(error=summary(error))
        return {"plan": codec.to_data(plan)}

    def attempt(self, name: str) -> dict[str, Any]:
        assert self.explorer is not None
        try:
            trial = self.explorer.attempt(name, lambda t: self._send(so_far=codec.to_data(t)))
        except Exception as error:
            trial = Trial("error", summary(error))
        return {"trial": codec.to_data(trial)}

    def ready(self, case: str, mode: str) -> dict[str, Any]:
        """Makes a benchmark the one that `turn` times."""
        self.stopwatch = None
        # Where tensors lie in the heap can move a time by several percent. Unless that varies
        # between rounds, it passes for a difference between the commits.
        self.padding = [bytearray(secrets.randbelow(1 << bits)) for bits in (10, 13, 16)]
        if case not in self.collection.specs:
            return {"error": "there is no such benchmark"}
        try:
            draws = self._draws(case)
            draws.require_device()
            self.stopwatch = Stopwatch(workload := Workload(draws, load_mode(mode)))
        except Exception as error:
            return {"error": summary(error)}
        return {"inputs": workload.fingerprint(), "batches": self.stopwatch.batches}

    def place(self, core: int | None) -> dict[str, Any]:
        """On the CPU, the next turns start on `core`. With None, the threads may run anywhere."""
        assert self.stopwatch is not None
        if self.device.type == "cpu":
            cores.keep_off(core, self.torch_threads)
            self.stopwatch.core = core
        return {}

    def turn(self, direction: str, batch: int) -> dict[str, Any]:
        assert self.stopwatch is not None
        try:
            return {"seconds": self.stopwatch.turn(direction, batch)}
        except kernel_timing.NotProfiled as cause:
            return {"error": str(cause)}

    def _info(self, case: str) -> CaseInfo:
        spec = self.collection.specs[case]
        return CaseInfo(
            check=spec.check,
            params=spec.params,
            kind=spec.declaration.kind,
            suite=spec.suite,
            device=self.device.type,
            seed=self.seed,
        )

    def _draws(self, case: str) -> Draws:
        if self.draws is None or self.draws.spec.name != case:
            self.draws = self.explorer = None
            for (read, write), value in zip(_SETTINGS, self.settings, strict=True):
                if read() != value:
                    write(value)
            self.stage("the check's function")
            self.draws = Draws(self.collection.specs[case], self.device, self.seed)
        return self.draws
