import pytest

from support.gpu import checkouts, on_the_gpu


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    before, after = checkouts(folder, "changes.py")
    baseline = on_the_gpu(before, "check", to=folder / "before.json")
    assert baseline.code == 0, baseline.out
    return on_the_gpu(after, "check", "--baseline", baseline.path, to=folder / "after.json")


def test_faulty_changes_are_caught_and_harmless_ones_are_not(ran):
    flagged = {result.check for result in ran.report.results if result.newly_wrong}
    assert {name for name in flagged if not name.startswith("fault")} == set()
    assert len(flagged) >= 12, flagged


def test_a_device_fault_names_its_probe_and_keeps_the_figures(ran):
    result = ran["fault_assumes_alignment"]
    assert (result.status, len(result.outputs)) == ("crash", 1)
    assert "(misaligned address) in the layout probe" in result.reason


def test_the_sanitizer_shows_the_source_lines(ran):
    assert "totals[pass] += part[w]" in ran["fault_missing_barrier", "sanitize"].traceback
    assert "changes.cu" in ran["fault_reads_past_end", "sanitize"].reason
