"""What must hold of the comparison rule for any pair of results."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from ulpwatch import codec
from ulpwatch.report import METHOD, Measurement, Output, Paired, Report, Result, Timing
from ulpwatch.verdict.compare import compare, compare_result
from ulpwatch.verdict.confirm import conclude
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch.verdict.thresholds import floors_for

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
levels = st.sampled_from([0.0, 0.29, 0.35, 0.6, 1.9, 2.5, 9.0, 400.0])


@st.composite
def outputs(draw, name):
    rms, noise = draw(levels), draw(st.sampled_from([0.0, 0.02]))
    largest, bias = rms * draw(st.sampled_from([1, 4, 90])), rms * draw(st.sampled_from([0, -0.8]))
    figures = {"rms": rms, "max": largest, "peak": largest / 2, "bias": bias}
    return Output(
        name=name, dtype="bfloat16", digest=repr(figures), rms_noise=rms * noise, **figures
    )


def measurements(statuses=("pass", "pass", "pass", "fail", "crash", "known", "unsupported")):
    timings = st.builds(Timing, st.just((1.0,)), st.just(1.0), st.sampled_from([2**20, 2**24]))
    return st.builds(
        Measurement,
        check=st.just("op"),
        mode=st.just("eager"),
        method=st.just(METHOD),
        status=st.sampled_from(statuses),
        reason=st.sampled_from(["", "its own reason"]),
        notes=st.sampled_from([(), ("its own note",)]),
        flaky=st.booleans(),
        outputs=st.tuples(outputs("output"), outputs("grad of x")),
        timings=st.dictionaries(st.just("forward"), timings),
        probes=st.dictionaries(st.just("layout"), st.sampled_from(["pass", "refused"])),
        stress=st.dictionaries(st.just("x × 128"), levels),
    )


passing = measurements(["pass"])


def report(measurement):
    return Report(results=(Result.of(measurement),))


@given(measurements())
@seeded
def test_a_measurement_is_the_same_as_itself(one):
    result = compare_result(one, Result.of(one))
    assert (result.change, result.newly_wrong, result.notes) == ("same", False, one.notes)


@given(measurements(), measurements())
@seeded
def test_judging_loses_nothing_of_the_measurement_even_through_json(new, old):
    slower = {"forward": Paired("slower", 2.0, 1.9, 2.1, 8)}
    judged = Report(results=(compare_result(new, Result.of(old), slower),))
    assert codec.loads(codec.dumps(judged)).measurements == [new]


@given(measurements(), measurements(), measurements())
@seeded
def test_an_earlier_judgement_has_no_say_in_a_later_one(new, first, second):
    judged_before = compare(report(new), report(first))
    assert compare(judged_before, report(second)) == compare(report(new), report(second))


@given(measurements(), st.none() | measurements())
@seeded
def test_a_rematch_that_tells_nothing_leaves_the_comparison_as_it_is(new, old):
    baseline = old and report(old)
    [with_it], [without] = (
        one.results
        for one in (conclude(report(new), baseline, Answer()), compare(report(new), baseline))
    )
    unsaid = {"measured": None, "notes": (), "gaps": ()}  # It adds what could not be compared.
    assert replace(with_it, **unsaid) == replace(without, **unsaid)


@given(passing, passing)
@seeded
def test_undoing_an_improvement_is_a_regression(new, old):
    forward, back = compare_result(new, Result.of(old)), compare_result(old, Result.of(new))
    assert forward.change != "improved" or back.change == "regressed"


@given(passing, passing)
@seeded
def test_a_pass_regresses_exactly_when_it_has_a_cause_and_its_reason_names_it(new, old):
    result = compare_result(new, Result.of(old))
    assert (result.change == "regressed") == bool(result.causes)
    assert all(cause.part in result.reason for cause in result.causes[:1])
    assert set(result.losses) == {cause.kind for cause in result.causes} & {"speed", "memory"}


@given(passing, passing, st.floats(1, 1000))
@seeded
def test_more_error_never_turns_a_regression_into_a_pass(new, old, factor):
    names = ("rms", "max", "peak", "bias", "rms_noise")
    scaled = (
        replace(o, **{name: factor * getattr(o, name) for name in names}) for o in new.outputs
    )
    worse, before = replace(new, outputs=tuple(scaled)), Result.of(old)
    assert compare_result(worse, before).newly_wrong >= compare_result(new, before).newly_wrong


@given(st.lists(st.floats(1.01, 1.45), min_size=1, max_size=30))
@seeded
def test_no_series_of_small_steps_gets_past_the_limit_unreported(steps):
    def at(rms):
        output = Output(name="output", dtype="float32", rms=rms)
        return Measurement(check="op", mode="eager", status="pass", outputs=(output,))

    rms = reported = floors_for("float32").regressed_rms
    result = Result.of(at(rms))
    for step in steps:
        result = compare_result(at(rms := rms * step), result)
        assert result.newly_wrong == (rms > 1.5 * reported)
        reported = rms if result.newly_wrong else reported
