"""The config and the report, as files."""

import json

import pytest

from ulpwatch import codec
from ulpwatch.project.config import Config, ConfigError, MissingConfigError, load_config
from ulpwatch.report import Detail, Figures, Output, Report, Result, Timing

CONFIG = 'suites = ["numerics/*.py"]\nenv = { MAX_JOBS = "4" }\n'


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("ulpwatch.toml", CONFIG.encode()),
        ("ulpwatch.toml", CONFIG.replace("\n", "\r\n").encode("utf-8-sig")),
        ("ulpwatch.toml", b"suites = 'numerics\\*.py'\nenv.MAX_JOBS = 4"),
        ("ulpwatch.toml", f"[tool.ulpwatch]\n{CONFIG}".encode()),
        ("pyproject.toml", f"[project]\nname = 'x'\n[tool.ulpwatch]\n{CONFIG}".encode()),
    ],
)
def test_a_config_as_people_save_it(tmp_path, name, raw):
    (tmp_path / name).write_bytes(raw)
    assert load_config(tmp_path) == Config(("numerics/*.py",), env={"MAX_JOBS": "4"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it needs suites"),
        ("suites = [", "not valid TOML"),
        ("suite = 'a.py'", "unknown key 'suite'; did you mean 'suites'?"),
        ("suites = []", "suites is empty"),
        ("suites = [3]", "suites must be a list of strings"),
        ("suites = '../a.py'", "must lie inside the repository"),
        ("suites = 'a.py'\nmodes = ['Compile']", "did you mean 'compile'?"),
        ("suites = 'a.py'\nmodes = []", "modes is empty"),
        ("suites = 'a.py'\nenv = ['A=1']", "env must be a table"),
        ("suites = 'a.py'\nenv = {A = true}", "A must be a string or an integer"),
        ("suites = 'a.py'\njobs = 0", "jobs must be a whole number, 1 or more, not 0"),
        ("suites = 'a.py'\njobs = true", "jobs must be a whole number, 1 or more, not True"),
        ("suites = 'a.py'\nexplore = 'Deep'", "did you mean 'deep'?"),
        ("suites = 'a.py'\nexplore = false", 'explore must be "off", "quick" or "deep"'),
        ("suites = 'a.py'\n[dismissed]\n'op: size x[0]' = ' '", "needs a reason in words"),
        ("suites = 'a.py'\n[dismissed]\njobs = 2", "other keys must stand above this table"),
        ("suites = 'a.py'\ntimeout = nan", "timeout must be a positive number"),
    ],
)
def test_a_broken_config_names_the_file_and_the_cause(tmp_path, text, words):
    (tmp_path / "ulpwatch.toml").write_text(text)
    with pytest.raises(ConfigError, match=r"^ulpwatch\.toml") as raised:
        load_config(tmp_path)
    assert words in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_config_in_another_encoding_is_refused_with_the_remedy(tmp_path, encoding):
    (tmp_path / "ulpwatch.toml").write_text(f"# 5 µs\n{CONFIG}", encoding=encoding)
    with pytest.raises(ConfigError, match=r"^ulpwatch\.toml is not UTF-8 .* save it as UTF-8"):
        load_config(tmp_path)


def test_a_pyproject_without_the_table_is_no_config(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.ruff]\n")
    with pytest.raises(MissingConfigError):
        load_config(tmp_path)


def full_report():
    detail = Detail((2, 3), (1, 2), "nan", "0.5", (1, 5), ((0.5, 1e30),))
    output = Output(name="output", rms=0.3, plain=Figures(rms=0.2), budget=16.0, detail=detail)
    result = Result(
        check="op",
        params={"a": 1, "b": 1.0, "c": True, "d": None, "e": "1"},
        mode="eager",
        status="fail",
        outputs=(output,),
        timings={"forward": Timing((1e-3, 2e-3), 1.5e-3, 4096)},
    )
    return Report(environment={"device": "cpu"}, results=(result,))


def test_a_report_survives_the_round_trip():
    loaded = codec.loads(codec.dumps(full_report()))
    assert loaded == full_report()
    assert loaded.results[0].case == "op[a=1,b=1.0,c=True,d=None,e=1]"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"schema": 1', '"schema": 2', "it has schema 2"),
        ('"rms": 0.3', '"rms": NaN', "outputs[0].rms should be finite"),
        ('"status": "fail"', '"status": "fine"', "results[0].status should be one of"),
        ('"mode": "eager", ', "", "results[0] lacks 'mode'"),
        ('"peak_memory": 4096', f'"peak_memory": {2**63}', "within 64 bits"),
    ],
)
def test_a_damaged_report_is_refused_with_the_place(old, new, words):
    with pytest.raises(codec.ReportError) as raised:
        codec.loads(codec.dumps(full_report()).replace(old, new))
    assert words in str(raised.value)


def test_unknown_fields_are_ignored_and_unstorable_text_is_replaced():
    result = {"check": "op", "mode": "eager", "status": "fail", "reason": "a\0\ud800", "later": 1}
    report = codec.loads(json.dumps({"schema": 1, "results": [result]}))
    assert report.results[0].reason == "a\ufffd?"
