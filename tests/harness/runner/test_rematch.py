from dataclasses import replace

import pytest

from support.harness import ulpwatch, write_suite
from support.reports import crashed, explored, failed, measured, report, retried, timed
from ulpwatch.project.discovery import find_checkout
from ulpwatch.runner.rematch.run import run_rematch
from ulpwatch.runner.supervisor import Options
from ulpwatch.verdict.compare import compare
from ulpwatch.verdict.confirm import MAX_RETRIED, MORE_TRIES, TRIES, conclude, request_for
from ulpwatch.verdict.judgement import judge
from ulpwatch.verdict.rematch_records import Request, Retry

GOOD, BAD = measured(), failed(faults=("output",))

SUITE = """
    import os, time
    from pathlib import Path

    def wait(seconds, x):
        until = time.perf_counter() + seconds
        while time.perf_counter() < until:
            pass
        return x + 1

    @benchmark()
    def slowed():
        return Case(lambda x: wait(SECONDS, x), lambda x: x + 1, args=(torch.ones(3),))

    @benchmark()
    def resized():
        return Case(lambda x: x + 1, lambda x: x + 1, args=(torch.ones(int(SECONDS * 1e4)),))

    @check()
    def broken():
        return Case(lambda x: x + 1 + NEW, lambda x: x + 1, args=(torch.ones(3),))

    @check()
    def now_and_then():
        def op(x):  # It is wrong in the first two processes that call it.
            Path(f"seen-{os.getpid()}").touch()
            return x + 1 + (NEW and len(list(Path().glob("seen-*"))) <= 2)
        return Case(op, lambda x: x + 1, args=(torch.ones(3),))
"""


def checkout(root, new, build="[]"):
    write_suite(
        root / "suite.py", SUITE.replace("SECONDS", f"{0.001 * 3**new}").replace("NEW", f"{new}")
    )
    (root / "ulpwatch.toml").write_text(f'suites = "suite.py"\nbuild = {build}\nmodes = "eager"')
    return root


def test_two_checkouts_are_retried_and_timed_in_alternation(tmp_path):
    new, old = checkout(tmp_path / "new", 1), checkout(tmp_path / "old", 0)
    flags = ("--with-benchmarks", "--explore=off", "--against", old)
    ran = ulpwatch(new, "check", *flags, to=tmp_path / "r.json")
    assert ran.code == 1
    assert (ran["broken"].change, ran["broken"].flaky) == ("regressed", False)
    assert (ran["now_and_then"].status, ran["now_and_then"].flaky) == ("pass", True)
    assert "a retry did not repeat this" in ran.out
    assert (ran["slowed"].change, list(ran["slowed"].losses)) == ("regressed", ["speed"])
    assert ran["slowed"].timings["forward"].paired.rounds >= 8
    assert (ran["resized"].change, ran["resized"].timings["forward"].paired) == ("new", None)


BATCHED = """
    import os

    warm = []

    @check(n=range(4))
    def wrong(n):
        def op(x):
            with open("calls", "a") as calls:
                print(os.getpid(), n, file=calls)
            warm.append(n)
            if n > 0 or not any(warm):  # The first raises only in a fresh process.
                raise ValueError
            return x.clone()
        return Case(op, lambda x: x.clone(), args=(torch.ones(3),))

    @check(name=["as expected", "passes after all"])
    def tail(name):
        return Case(lambda x: x + (len(x) == 33), lambda x: x + 0, args=(torch.randn(64),))
"""


@pytest.fixture(scope="module")
def batched(tmp_path_factory):
    root = tmp_path_factory.mktemp("batched")
    write_suite(root / "suite.py", BATCHED)
    (root / "ulpwatch.toml").write_text('suites = "suite.py"\nbuild = []')
    retries = [Retry(f"wrong[n={n}]", "eager", 2, True) for n in range(4)]
    for name, has_failed in [("as expected", False), ("passes after all", True)]:
        retries.append(Retry(f"tail[name={name}]", "eager", 1, has_failed, (), ("size x[0]=33",)))
    checkout, request = find_checkout(root), Request(tuple(retries))
    return root, run_rematch(checkout, None, request, Options(device="cpu")).ours


def test_a_retry_tries_only_the_inputs_in_doubt_unless_it_may_replace_the_first_try(batched):
    expected, unexpected = (one for one in batched[1] if one.check == "tail")
    assert (expected.derived, expected.findings) == ({"size x[0]=33": "wrong"}, ())
    assert unexpected.derived.items() > expected.derived.items()
    assert len(unexpected.findings) == 1


TAILS = """
    @check(fault=["new", "old", "gone"])
    def tail(fault):
        def op(x):
            return x + (len(x) in (17, 33) and fault in FAULTS)
        return Case(op, lambda x: x + 0, args=(torch.randn(64),))
"""


def test_one_input_that_tells_the_commits_apart_spares_the_others(tmp_path):
    for name, faults in [("new", '("new", "old")'), ("old", '("old",)')]:
        write_suite(tmp_path / name / "suite.py", TAILS.replace("FAULTS", faults))
        (tmp_path / name / "ulpwatch.toml").write_text('suites = "suite.py"\nbuild = []')
    both = ("size x[0]=33", "size x[0]=17")
    retries = [Retry(f"tail[fault={x}]", "eager", 1, in_doubt=both) for x in ("new", "old", "gone")]
    sides = map(find_checkout, (tmp_path / "new", tmp_path / "old"))
    answer = run_rematch(*sides, Request(tuple(retries)), Options(device="cpu"))
    for side in (answer.ours, answer.theirs):
        last = {one.params["fault"]: tuple(one.derived) for one in side}
        assert last == {"new": both[:1], "old": both, "gone": both}


def test_retries_share_a_process_unless_that_would_clear_the_commit(batched):
    root, tries = batched
    assert [one.status for one in tries if one.check == "wrong"] == ["fail"] * 8
    processes = {}
    for line in dict.fromkeys((root / "calls").read_text().splitlines()):
        pid, case = line.split()
        processes[pid] = processes.get(pid, "") + case
    assert list(processes.values()) == ["0123", "3210", "0"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--against", "../absent"], "not a folder"),
        (["--against", "../built"], "--against-python"),
        (["--against", "../built", "--against-python", "/no/python"], "not an executable"),
        (["--against-python", "python"], "needs --against"),
        (["--with", "triton"], "needs --against"),
    ],
)
def test_a_rival_that_would_not_be_itself_is_refused(tmp_path, flags, cause):
    checkout(tmp_path / "built", 0, build='"make"')
    ran = ulpwatch(checkout(tmp_path / "new", 1), "bench", *flags, to=tmp_path / "r.json")
    assert (ran.code, cause in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("first", "ours", "theirs", "status", "flaky", "wrong"),
    [
        (BAD, (BAD, BAD), (GOOD, GOOD), "fail", False, True),
        (BAD, (BAD, GOOD), (GOOD, GOOD), "pass", True, True),
        (crashed(), (GOOD, GOOD), (GOOD, GOOD), "pass", True, True),
        (crashed(), (GOOD, GOOD), (GOOD, crashed()), "pass", True, False),
        (failed(faults=("exception",), outputs=()), (GOOD,), (GOOD,), "pass", True, False),
        (measured(rms=0.9), (GOOD,), (GOOD,), "pass", True, False),
        (BAD, (BAD, BAD), (GOOD, BAD), "fail", True, False),
        (BAD, (BAD,), (failed(faults=("suite",), outputs=()),), "fail", False, True),
        (BAD, (), (), "fail", False, True),
        (BAD, (replace(BAD, status="unsupported"),), (), "fail", False, True),
        (failed(faults=("repeat",)), (GOOD,), (GOOD,), "pass", True, True),
        (measured(rms=0.9), (measured(rms=0.9),), (measured(rms=0.9),), "pass", True, False),
        (measured(rms=3), (measured(rms=3),), (measured(rms=0.9),), "pass", False, True),
    ],
    ids=[
        "repeats",
        "wrong-once",
        "crashes-once",
        "crashes-on-both",
        "raises-once",
        "less-accurate-once",
        "baseline",
        "otherwise",
        "untried",
        "not-run",
        "race",
        "autotuned",
        "worse-still",
    ],
)
def test_a_lucky_retry_excuses_no_fault_that_the_baseline_never_shows(
    first, ours, theirs, status, flaky, wrong
):
    [result] = conclude(report(first), report(GOOD), retried(ours, theirs)).results
    assert (result.status, result.flaky, result.newly_wrong) == (status, flaky, wrong)


WIDTH, WRONG = "size x[1]=33", explored("wrong")


@pytest.mark.parametrize(
    ("new", "old", "in_doubt"),
    [
        (WRONG, explored(), (WIDTH,)),
        (explored("refused"), explored(), (WIDTH,)),
        (explored(rms=0.9), explored(), ()),
        (failed(derived=WRONG.derived), explored(), ()),
        (replace(WRONG, findings=(replace(WRONG.findings[0], input=""),)), explored(), None),
        (WRONG, explored(unsteady="it crashed"), None),
        (measured(rms=0.9, too_costly={WIDTH: "slow"}), explored(), None),
    ],
    ids=["wrong", "refused", "less-accurate", "fails", "only-after-others", "unsteady", "spared"],
)
def test_a_check_is_explored_again_only_where_single_inputs_cannot_confirm_it(new, old, in_doubt):
    assert [one.in_doubt for one in request_for(report(new), report(old)).retries] == [in_doubt]


@pytest.mark.parametrize("theirs", ["right", "wrong"])
@pytest.mark.parametrize("ours", ["right", "wrong"])
def test_retries_of_one_input_give_the_verdict_that_whole_ones_give(ours, theirs):
    def concluded(try_of):
        answer = retried([try_of(ours)], [try_of(theirs)])
        return conclude(report(WRONG), report(explored()), answer).results

    assert concluded(lambda outcome: measured(derived={WIDTH: outcome})) == concluded(explored)


def test_retries_are_bounded_and_reach_every_check():
    many = [failed("a", params={"n": n}) for n in range(100)]
    request = request_for(report(*many, failed("b"), timed("c")), None, {("b", "eager")})
    assert len(request.retries) == MAX_RETRIED
    assert request.retries[:2] == (
        Retry("a[n=0]", "eager", TRIES, True, in_doubt=()),
        Retry("b", "eager", MORE_TRIES, True, in_doubt=()),
    )
    assert request.timed == ()


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [(100, 120, "regressed"), (100, 105, "same"), (0.1, 0.3, "same"), (120, 100, "improved")],
)
def test_peak_memory_is_judged_and_an_unpaired_time_is_not(old, new, change):
    before, after = timed(mib=old), timed(seconds=9, mib=new)
    compared = compare(report(after), report(before))
    assert compared.results[0].change == change
    assert judge(compared).passed == (change != "regressed")
