"""Random histories of one op and its check, measured by the engine and judged as a server does."""

import functools
from dataclasses import dataclass, replace

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.engine import measure
from ulpwatch import Case
from ulpwatch.engine.cases.arguments import declarations
from ulpwatch.report import METHOD, Report, Result
from ulpwatch.verdict.confirm import conclude, request_for
from ulpwatch.verdict.rematch_records import Answer

#: In the order of their harm. Each hides those before it.
FAULTS = ("none", "lossy", "wrong", "raises")


@dataclass(frozen=True)
class Op:
    fault: str = "none"
    at_odd_widths: bool = False
    when_strided: bool = False
    reordered: bool = False

    def __call__(self, x):
        if self.fault == "raises":
            raise RuntimeError("no kernel")
        out = x * 2 + x if self.reordered else x * 3
        out = out * {"none": 1, "lossy": 1 + 2**-20, "wrong": 1.01}[self.fault]
        is_odd, is_strided = x.shape[-1] % 2, not x.is_contiguous()
        if (self.at_odd_widths and is_odd) or (self.when_strided and is_strided):
            out = torch.cat([out[:, :-1], out[:, -1:] + 1], 1)
        return out


@dataclass(frozen=True)
class Check:
    name: str = "scale"
    width: int = 32
    budget: float | None = None
    known: bool = False
    skips_layout: bool = False
    comment: int = 0

    def case(self, op):
        skipped = ["layout"] if self.skips_layout else []
        x = torch.randn(256, self.width)
        return Case(lambda x: op(x), lambda x: x * 3, (x,), budget=self.budget, skip_probes=skipped)

    def harm(self, op):
        """What this check ought to see in an op, from the way in which the op was written."""
        own = FAULTS.index("wrong") if op.at_odd_widths and self.width % 2 else 0
        return max(FAULTS.index(op.fault), own), op.when_strided and not self.skips_layout


@functools.cache
def _measured(check, op):
    found = measure(lambda: check.case(op))
    stated = {"declared_budget": check.budget, "declarations": declarations(check.case(op))}
    return replace(found, method=METHOD, **stated)


def run(check, op):
    found = _measured(replace(check, name="", known=False, comment=0), op)
    status = "known" if check.known and found.status != "pass" else found.status
    return replace(found, check=check.name, status=status, definition=repr(check))


def report_of(check, op):
    return Report(results=(Result.of(run(check, op)),) if check else ())


def judged(baseline, old, new):
    """The rematch is carried out as it is asked for."""
    (old_check, old_op), (check, op) = old, new
    report = report_of(check, op)
    request = request_for(report, baseline)
    answer = Answer(
        ours=tuple(run(check, op) for _ in request.retries),
        theirs=tuple(run(old_check, old_op) for _ in request.retries),
        our_checks=tuple(run(check, old_op) for _ in request.our_checks),
        their_checks=tuple(run(old_check, op) for _ in request.their_checks),
    )
    return conclude(report, baseline, answer)


def changes(**choices):
    """Each commit changes none, one or two of these fields."""
    one = st.sampled_from([(name, x) for name, values in choices.items() for x in values])
    return st.lists(one, max_size=2).map(dict)


EITHER = (False, True)
OP_CHANGES = changes(fault=FAULTS, at_odd_widths=EITHER, when_strided=EITHER, reordered=EITHER)
CHECK_CHANGES = changes(
    name=("scale", "moved", ""),
    width=(32, 33),
    budget=(None, 5e6),
    known=EITHER,
    skips_layout=EITHER,
    comment=(0, 1),
)


def got_worse(check, old_op, op):
    (then, was_strided), (now, is_strided) = check.harm(old_op), check.harm(op)
    return now > then or (is_strided > was_strided and max(then, now) < FAULTS.index("wrong"))


@given(st.lists(st.tuples(OP_CHANGES, CHECK_CHANGES), min_size=1, max_size=8))
@settings(derandomize=True, database=None, deadline=None, max_examples=300)
def test_no_way_from_right_to_wrong_is_green_and_no_edit_alone_is_red(commits):
    check, op = Check(), Op()
    baseline = report_of(check, op)
    for op_change, check_change in commits:
        old_check, old_op = check, op
        check, op = replace(check, **check_change), replace(op, **op_change)
        baseline = judged(baseline, (old_check, old_op), (check if check.name else None, op))
        is_red = any(result.newly_wrong for result in baseline.results)
        watching = [one for one in (old_check, check) if one.name]
        if any(got_worse(one, old_op, op) for one in watching):
            # An op that stops raising has got better, whatever it then turns out to get wrong.
            assert is_red or old_op.fault == "raises", (old_check, old_op, check, op)
        elif replace(op, reordered=False) == replace(old_op, reordered=False):
            assert not is_red, (old_check, old_op, check, op, baseline.results)
        if not check.name:
            return
