import pytest

from ulpwatch.codec import ReportError
from ulpwatch.protocol import common, suites, tests, wire
from ulpwatch.report import Measurement, Output
from ulpwatch.trial import Trial

MEASURED = Measurement(check="op", mode="eager", status="pass", outputs=(Output(name="y", rms=2),))


@pytest.mark.parametrize(
    "message",
    [
        common.SoFar(MEASURED),
        common.SoFar(Trial("wrong", "two\nlines")),
        suites.CaseOptions(known_failure={"cuda": "it overflows"}),
        suites.CaseOptions(known_failure="it overflows"),
        tests.Collect(("tests",), None, (), "cpu", 0),
        tests.Collect(("tests",), (), (), "cpu", 0),
        suites.Place(0),
        suites.Place(None),
        common.LackedMemory(),
    ],
)
def test_a_message_arrives_as_it_was_sent(message):
    [line] = wire.encode(message).splitlines()
    assert wire.decode(line) == message


def test_a_field_of_the_wrong_type_is_refused():
    with pytest.raises(ReportError, match=r"turn\.batch should be of type int"):
        wire.decode(wire.encode(suites.Turn("forward", "3")))
