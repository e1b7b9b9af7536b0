"""What Inductor generates in a run is no input of the next one."""

from support.harness import ulpwatch, write_suite

SUITE = """
@check
def double():
    return Case(lambda x: x * 2, lambda x: x + x, (torch.rand(8),), modes=["compile"])
"""


def test_a_compiled_result_is_carried_over_from_a_run_with_a_cold_cache(tmp_path):
    suite = write_suite(tmp_path / "project/suite.py", SUITE)
    env = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    command = ("check", "suite.py", "--memory-limit", "4")
    first = ulpwatch(suite.parent, *command, to=tmp_path / "first.json", env=env)
    again = ulpwatch(suite.parent, *command, "--baseline", first.path, to=tmp_path / "b", env=env)
    assert (again.report.not_carried, again["double", "compile"].carried) == ("", True)
