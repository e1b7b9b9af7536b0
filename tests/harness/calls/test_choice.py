from ulpwatch.reach import OpCalls
from ulpwatch.runner.tests.choice import choose

FP32, BF16 = ("kernel float32",), ("kernel bfloat16",)


def test_the_cheapest_distinct_calls_come_before_trivial_slow_and_repeated_ones():
    reached = {
        "trivial": OpCalls(1, ()),
        "compiles": OpCalls(10, FP32, traces=True),
        "large": OpCalls(9000, FP32),
        "narrow": OpCalls(5000, BF16),
        "small": OpCalls(100, FP32),
    }
    [choice] = choose({test: {"a.op": reach} for test, reach in reached.items()}, is_deep=False)
    assert (choice.tests, choice.calls) == (("small", "narrow", "large", "compiles"), 2)


def test_work_is_bounded_and_what_is_left_out_says_so():
    ops = [f"a.op{number}" for number in range(210)]
    reached = {test: dict.fromkeys(ops, OpCalls(100, (test,))) for test in ("first", "second")}
    reached["huge"] = {"a.model": OpCalls(2**26, FP32)}
    quick = choose(reached, is_deep=False)
    assert sum(choice.calls for choice in quick if not choice.left_out) == 200 + 12
    assert sum(bool(choice.left_out) for choice in quick) == 11
    assert not any(choice.left_out for choice in choose(reached, is_deep=True))
