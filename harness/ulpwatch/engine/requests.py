"""The engine's loop: it answers the supervisor's requests until the connection closes."""

from __future__ import annotations

import secrets
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

from ulpwatch.engine import environment
from ulpwatch.engine.bench import cores, kernel_timing
from ulpwatch.engine.bench.run import run_benchmark
from ulpwatch.engine.bench.workload import Stopwatch, Workload
from ulpwatch.engine.cases.arguments import declarations
from ulpwatch.engine.cases.collect import Collection, collect, loaded_modules
from ulpwatch.engine.channel import Channel
from ulpwatch.engine.check import run_check, with_faults
from ulpwatch.engine.device_faults import (
    DeviceFault,
    check_device,
    lacked_memory,
    note_any_lack_of_memory,
    watching,
)
from ulpwatch.engine.errors import Fault, Unsupported, summary, trace
from ulpwatch.engine.kernels.calls import Kernels
from ulpwatch.engine.kernels.package import Package
from ulpwatch.engine.modes.base import load_mode
from ulpwatch.engine.reach.watcher import Watcher
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.settings import restore_settings
from ulpwatch.engine.tensors import digest
from ulpwatch.engine.unfit import is_unfit
from ulpwatch.engine.variables import Variables
from ulpwatch.engine.variants.inputs import DerivedInputs
from ulpwatch.project.sources import Sources
from ulpwatch.protocol import common, suites
from ulpwatch.protocol.common import AnswerT
from ulpwatch.report import UNFIT, CaseInfo, Measurement
from ulpwatch.trial import Plan, Trial


class RequestHandler:
    """An engine that runs suites."""

    def __init__(self, channel: Channel, variables: Variables) -> None:
        self.channel, self.variables = channel, variables
        self.collection = Collection()
        self.device = torch.device("cpu")
        self.seed = 0
        self.sources = Sources(Path.cwd(), ())
        self.draws: Draws | None = None
        self.inputs: DerivedInputs | None = None
        self.stopwatch: Stopwatch | None = None
        self.padding: list[bytearray] = []
        self.torch_threads: list[int] = []
        self.preloaded = set(sys.modules)
        self.has_dynamo = False
        self.watcher: Watcher | None = None

    def serve(self) -> None:
        try:
            while request := self.channel.receive():
                self._dispatch(request)
        except DeviceFault as fault:
            print(trace(fault.__cause__ or fault), file=sys.stderr, flush=True)
            self.channel.tell(common.DeviceLost(str(fault)))

    def _dispatch(self, request: object) -> None:
        match request:
            case suites.Load():
                self._answer(request, lambda: self.load(request))
            case common.Describe():
                self._answer(request, lambda: common.Described(environment.describe(self.device)))
            case suites.ReadOptions(case):
                self._answer(request, lambda: self.read_options(case))
            case suites.Run(case, mode, earlier):
                self._answer(request, lambda: self.run(case, mode, earlier))
            case suites.Derive(measured, depth, earlier):
                self._answer(request, lambda: self.derive(measured, depth, earlier))
            case suites.Attempt(name, required, only_timed):
                self._answer(request, lambda: self.attempt(name, required, only_timed))
            case suites.Prepare(case, mode, folder):
                self._answer(request, lambda: self.prepare(case, mode, Path(folder)))
            case suites.Place(core):
                self._answer(request, lambda: self.place(core))
            case suites.Turn(direction, batch):
                self._answer(request, lambda: self.turn(direction, batch))
            case _:
                raise TypeError(f"an engine that runs suites cannot answer {request}")

    def _answer(self, request: common.Request[AnswerT], work: Callable[[], AnswerT]) -> None:
        lacked_memory.clear()
        with watching(self.device):
            answer = work()
        if lacked_memory.is_set():
            self.channel.tell(common.LackedMemory())
        if not self.has_dynamo and "torch._dynamo" in sys.modules:
            self.has_dynamo = True
            self.channel.tell(common.ImportedDynamo())
        self.channel.answer(request, answer)

    def stage(self, name: str) -> None:
        check_device(self.device)  # So that a fault is laid to the stage that caused it.
        self.channel.tell(common.Stage(name))

    def so_far(self, measured: Measurement | Trial) -> None:
        check_device(self.device)
        self.channel.tell(common.SoFar(measured))

    def load(self, request: suites.Load) -> suites.Loaded:
        self.sources = Sources(Path.cwd(), (), set(map(Path, request.own_files)))
        try:
            self.device, self.seed = environment.choose_device(request.device), request.seed
        except ValueError as error:
            return suites.Loaded((), (str(error),))
        environment.start_vector_maths()
        self.torch_threads = cores.other_threads()
        environment.forget_compiled_graphs()
        self.variables.leave_to_suites()
        if request.tells_reach:
            self.watcher = Watcher(Path.cwd(), self.channel)
            Kernels(Package(Path.cwd(), self.sources.is_test_code), self.watcher.called)
        self.collection = collect(request.suites, self.stage)
        if late := self.variables.set_too_late():
            self.channel.tell(common.SetTooLate(late))
        cases = tuple(map(self._info, self.collection.specs))
        return suites.Loaded(cases, tuple(self.collection.errors))

    def read_options(self, case: str) -> suites.CaseOptions:
        try:
            built = self._draws(case).case
        except Fault:  # Running it will say so.
            return suites.CaseOptions()
        known = built.known_failure
        leaves = pytree.tree_leaves((tuple(built.args), dict(built.kwargs)))
        tensors = [id(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        return suites.CaseOptions(
            modes=tuple(dict.fromkeys(built.modes or ())),
            known_failure=known if isinstance(known, str | None) else dict(known),
            random=bool(built.random),
            derived_input=built.derived_input,
            repeats_a_tensor=len(tensors) > len(set(tensors)),
        )

    def run(self, case: str, mode: str, earlier: suites.Earlier | None) -> suites.Ran:
        measured = Measurement(**vars(self._info(case)), mode=mode, status="pass")
        try:
            draws = self._draws(case)
            draws.require_device()
            measured = replace(
                measured,
                declared_budget=draws.case.budget and float(draws.case.budget),
                declarations=declarations(draws.case),
            )
            if measured.kind == "check":  # So that even a crash is known to be on these inputs.
                self.so_far(measured := replace(measured, inputs=draws.fingerprint))
                measured = run_check(draws, load_mode(mode), measured, self, earlier)
            else:
                measured = run_benchmark(draws, load_mode(mode), measured, self)
        except Unsupported as cause:
            measured = replace(measured, status="unsupported", reason=str(cause))
        except Fault as fault:
            note_any_lack_of_memory(fault.__cause__ or fault)
            measured = with_faults(measured, {fault.name: str(fault)})
            if is_unfit(fault, self.sources.is_test_code):
                measured = with_faults(measured, {UNFIT: str(fault)})
            measured = replace(
                measured, traceback=trace(fault.__cause__) if fault.__cause__ else ""
            )
        except Exception as error:
            note_any_lack_of_memory(error)
            reason = f"the harness could not judge this case: {summary(error)}"
            measured = replace(with_faults(measured, {"harness": reason}), traceback=trace(error))
        modules = {k: path for k, path in loaded_modules().items() if k not in self.preloaded}
        profiled = measured.kind == "benchmark" and kernel_timing.applies_to(self.device)
        return suites.Ran(measured, modules, profiled)

    def derive(self, ordinary: Measurement, depth: str, earlier: suites.Earlier | None) -> Plan:
        self.inputs = None
        try:
            self.inputs = DerivedInputs(self._draws(ordinary.case), ordinary, self.stage, earlier)
            return self.inputs.plan(depth)
        except Exception as error:
            note_any_lack_of_memory(error)
            return Plan(error=summary(error))

    def attempt(self, name: str, required: bool, only_timed: bool) -> Trial:
        assert self.inputs is not None
        try:
            return self.inputs.attempt(name, self.so_far, required, only_timed)
        except Exception as error:
            note_any_lack_of_memory(error)
            return Trial("error", summary(error))

    def prepare(self, case: str, mode: str, folder: Path) -> suites.Prepared | common.Failed:
        self.stopwatch = None
        # Where tensors lie in the heap can move a time by several percent. Unless that varies
        # between rounds, it passes for a difference between the commits.
        self.padding = [bytearray(secrets.randbelow(1 << bits)) for bits in (10, 13, 16)]
        if case not in self.collection.specs:
            return common.Failed("there is no such benchmark")
        try:
            draws = self._draws(case)
            draws.require_device()
            workload = Workload(draws, load_mode(mode), folder / digest([case, mode]))
            self.stopwatch = Stopwatch(workload)
        except Exception as error:
            return common.Failed(summary(error))
        return suites.Prepared(workload.fingerprint(), self.stopwatch.batches)

    def place(self, core: int | None) -> suites.Placed:
        assert self.stopwatch is not None
        if self.device.type == "cpu":
            cores.keep_off(core, self.torch_threads)
            self.stopwatch.core = core
        return suites.Placed()

    def turn(self, direction: str, batch: int) -> suites.Timed | common.Failed:
        assert self.stopwatch is not None
        try:
            return suites.Timed(self.stopwatch.turn(direction, batch))
        except kernel_timing.NotProfiled as cause:
            return common.Failed(str(cause))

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
            self.draws = self.inputs = None
            spec = self.collection.specs[case]
            restore_settings(self.collection.settings[spec.suite])
            self.stage("the check's function")
            self.draws = Draws(spec, self.device, self.seed)
        return self.draws
