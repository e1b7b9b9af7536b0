import pytest

from ulpwatch import protocol
from ulpwatch.codec import ReportError
from ulpwatch.report import Measurement, Output
from ulpwatch.trial import Trial

MEASURED = Measurement(check="op", mode="eager", status="pass", outputs=(Output(name="y", rms=2),))


@pytest.mark.parametrize(
    "message",
    [
        protocol.SoFar(MEASURED),
        protocol.SoFar(Trial("wrong", "two\nlines")),
        protocol.CaseOptions(known_failure={"cuda": "it overflows"}),
        protocol.CaseOptions(known_failure="it overflows"),
        protocol.Collect(("tests",), None, (), "cpu", 0),
        protocol.Collect(("tests",), (), (), "cpu", 0),
        protocol.Place(0),
        protocol.Place(None),
        protocol.LackedMemory(),
    ],
)
def test_a_message_arrives_as_it_was_sent(message):
    [line] = protocol.encode(message).splitlines()
    assert protocol.decode(line) == message


def test_a_field_of_the_wrong_type_is_refused():
    with pytest.raises(ReportError, match=r"turn\.batch should be of type int"):
        protocol.decode(protocol.encode(protocol.Turn("forward", "3")))
