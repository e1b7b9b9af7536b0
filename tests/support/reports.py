"""Reports made to order, for tests of what the service does with one."""

from dataclasses import replace

from ulpwatch.report import METHOD, Detail, Figures, Finding, Output, Report, Result, Side, Timing
from ulpwatch.verdict.rematch_records import Answer

ENVIRONMENT = {"device": "cpu", "device_name": "Test CPU", "torch": "2.13.0"}
BROKEN_BUILD = Report(errors=("the build failed: `make` exited with status 2\nno such rule",))


def measured(check="norm", rms=0.29, *, mode="eager", status="pass", params=None, **fields):
    output = Output(name="output", dtype="bfloat16", rms=rms, max=rms, digest=str(rms), count=9999)
    fields = {"outputs": (output,), "device": "cpu", "suite": "numerics/suite.py"} | fields
    fields.setdefault("method", METHOD)
    return Result(check=check, params=params or {}, mode=mode, status=status, **fields)


def detailed(check="norm", rms=0.29, **fields):
    """With all that the harness tells of an output."""
    result = measured(check, rms, **fields)
    detail = Detail((2, 2), (0, 0), "1.5", "1.49", (0, 0, round(100 * rms)), ((rms, 0), (0, 0)))
    more = {"bias": -rms / 10, "plain": Figures(rms=0.31), "budget": 1.2, "detail": detail}
    return replace(result, outputs=(replace(result.outputs[0], **more),))


def failed(check="norm", **fields):
    fields = {"faults": ("output",)} | fields
    return measured(check, 50.0, status="fail", reason="output: too far off", **fields)


def crashed(check="norm", **fields):
    return measured(check, status="crash", reason="killed by SIGSEGV", outputs=(), **fields)


def timed(check="speed", seconds=1e-3, mib=None, **fields):
    timings = {"forward": Timing((seconds,), seconds, mib and int(mib * 2**20))}
    return measured(check, kind="benchmark", timings=timings, **fields)


def explored(outcome="right", check="norm", dismissed="", **fields):
    """It passes on its own input. `outcome` is what it did with a width of 33."""
    name = "size x[1]=33"
    finding = Finding(
        id=f"{check}: size x[1]",
        summary="wrong when the last dimension of x is not a multiple of 32",
        input=name,
        arguments="x: bfloat16[1, 33]",
        reason="output: element [0, 32] is 0",
        inputs={name: "output: element [0, 32] is 0"},
        snippet=f'@check\ndef {check}_at_33():\n    return {check}().at("{name}")',
        dismissed=dismissed,
    )
    derived = {name: outcome, "size x[1]=256": "right"}
    return measured(check, derived=derived, findings=(finding,) * (outcome == "wrong"), **fields)


def report(*results, **environment):
    return Report(environment=ENVIRONMENT | environment, results=results or (measured(),))


def retried(ours=(), theirs=()):
    """A rematch's answer, in which the retries gave these results."""
    return Answer(*(tuple(result.measurement for result in side) for side in (ours, theirs)))


def recorded(name="test_norm", error=1e-7, file="tests/test_ops.py", **fields):
    """A pytest test with one assertion on values near 1, or with none if `error` is None."""
    unit, side = 2.0**-23, Side(1.0, (1.0,), "float32")
    rms = (error or 0) / unit
    figures = {"rms": rms, "max": 2 * rms, "budget": 1e-2 / unit, "unit": unit, "count": 8000}
    output = Output(
        name="close(a, b)", dtype="float32", digest=str(error), sides=(side,) * 2, **figures
    )
    fields = {"outputs": () if error is None else (output,), "suite": file} | fields
    return measured(file, mode="pytest", node_id=f"{file}::{name}", **fields)
