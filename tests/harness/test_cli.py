"""The command line: exit codes, bad input, baselines, known failures and benchmarks."""

import shlex
from xml.etree import ElementTree

import pytest

from support.harness import ulpwatch, write_suite

BEFORE = """
    @torch.library.custom_op("cli::promising", mutates_args=(), tags=torch.Tag.pt2_compliant_tag)
    def promising(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    def rms_norm(x):
        return x * x.float().square().mean(-1, keepdim=True).rsqrt()

    def plain(x):
        return rms_norm(x).to(x.dtype)

    def store(x):
        return STORE

    @check(dtype=[torch.bfloat16], cols=[7], rows=Dynamic(480, 370))
    def norm(dtype, cols, rows):
        x = torch.randn(rows, cols, dtype=dtype)
        return Case(lambda x: store(rms_norm(x)), plain, args=(x,))

    def simple(op=torch.sin, reference=torch.sin, size=9000, **options):
        return Case(op, reference, args=(torch.randn(size),), **options)

    @check(label=["it's <b> & $(so) on\\x1b[2J"])
    def odd(label):
        return simple(torch.cos)

    @check()
    def steady():
        return simple()

    @check()
    def known():
        return simple(torch.cos, known_failure="the phase is off")

    @check()
    def known_but_passing():
        return simple(known_failure="it used to be wrong")

    @check()
    def known_but_promised():
        return simple(promising, lambda x: x + 1, known_failure="it has no fake kernel")

    @check()
    def hopper():
        return simple(capability=(99, 0))
"""
EDITS = """
    @check()
    def resized():
        return simple(size=9000)

    @check()
    def new_reference():
        return simple(torch.exp, torch.exp)

    @check()
    def loosened():
        return simple(budget=20)

    @check()
    def mended():
        return simple(torch.tan)

    @check()
    def given_up():
        return simple(device="cpu")

    @check()
    def dropped():
        return simple()
"""
NOT_CROSSED = "not compared, as the baseline's check did not run on this commit's code"
TRUNCATE = "(x.contiguous().view(torch.int32) & -65536).view(torch.float32).bfloat16()"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    config = 'suites = ["n/*.py"]\nbuild = []\nmodes = ["eager"]\nexplore = "off"\n'
    (folder / "ulpwatch.toml").write_text(config)
    return folder


@pytest.fixture(scope="module")
def before(project):
    write_suite(project / "n/suite.py", BEFORE.replace("STORE", "x.bfloat16()") + EDITS)
    return ulpwatch(project, "check", "--junit", "out/junit.xml", to=project / "before.json")


@pytest.fixture(scope="module")
def after(project, before):
    edits = (
        EDITS.replace("size=9000", "size=9001")
        .replace("torch.exp", "torch.atan")
        .replace("budget=20", "budget=50")
        .replace("torch.tan", "")
        .replace('device="cpu"', "capability=(99, 0)")
        .replace("dropped", "added")
    )
    write_suite(project / "n/suite.py", BEFORE.replace("STORE", TRUNCATE) + edits)
    return ulpwatch(project, "check", "--baseline", before.path, to=project / "after.json")


def test_the_report_has_its_documented_form(after):
    result = after.data["results"][0]
    assert {key: result[key] for key in ("check", "params", "mode", "status", "change")} == {
        "check": "norm",
        "params": {"dtype": "bfloat16", "cols": 7},
        "mode": "eager",
        "status": "pass",
        "change": "regressed",
    }
    assert result["reason"].startswith("output: error rose from 0.2")
    assert result["reason"].endswith("ULP, biased toward zero")
    assert result["outputs"][0]["bias"] == pytest.approx(-0.5, abs=0.03)


@pytest.mark.parametrize(
    ("case", "change", "notes"),
    [
        ("steady", "same", ()),
        ("resized", "new", ("not compared, as the case's inputs changed",)),
        ("new_reference", "new", ("not compared, as the case's reference changed",)),
        ("loosened", "same", ("the budget was widened from 20 to 50 ULP", NOT_CROSSED)),
        ("mended", "fixed", ()),
        ("given_up", "changed", ("newly skipped", NOT_CROSSED)),
        ("dropped", "removed", (NOT_CROSSED,)),
        ("added", "new", ()),
    ],
)
def test_changes_against_a_baseline(after, case, change, notes):
    assert (after[case].change, after[case].notes) == (change, notes)


def test_the_terminal_counts_what_a_report_alone_cannot_compare(after):
    assert "; 5 not compared, 1 removed, 1 loosened, 1 newly skipped" in after.out


def test_a_known_failure_carries_its_reason(before):
    assert before["known"].status == "known"
    assert before["known"].reason.startswith("the phase is off (output: rms error")


def test_a_known_failure_that_passes_is_reported(before):
    assert before["known_but_passing"].status == "pass"
    assert "known failure (it used to be wrong), but it passes now" in before.out


def test_a_broken_pt2_promise_fails_though_it_is_known(before):
    assert before["known_but_promised"].status == "fail"
    assert (
        "is tagged pt2_compliant and fails test_faketensor" in before["known_but_promised"].reason
    )


def test_progress_and_the_table_show_every_result(before):
    assert before.code == 1
    assert before.err.splitlines()[-1].startswith("[13/13] pass  dropped eager")
    assert "8 pass, 3 fail, 1 known, 1 unsupported on" in before.out
    assert "\x1b" not in before.out + before.err


def test_junit(project, before):
    suite = ElementTree.parse(project / "out/junit.xml").getroot()[0]
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["13", "3", "2"]
    assert "rerun: ulpwatch check" in suite.find("testcase[@name='mended eager']/failure").text


def test_the_command_reruns_exactly_that_case_from_any_folder(project, after):
    odd = next(result for result in after.report.results if result.check == "odd")
    again = ulpwatch(
        project, *shlex.split(odd.command)[1:], "--case=stedy", to=project / "again.json"
    )
    assert again.err.count("nothing ran for") == again.err.count("for --case 'stedy'") == 1
    assert [(r.key, r.outputs) for r in again.report.results] == [(odd.key, odd.outputs)]
    below = ulpwatch(
        project / "n", "check", "--all", "-k", "STEADY", "--baseline", after.path, to=again.path
    )
    assert (below.code, [result.change for result in below.report.results]) == (0, ["same"])


def test_nothing_run_is_no_pass(project, before):
    ran = ulpwatch(project, "check", "-k", "hopper", to=project / "nothing.json")
    assert (ran.code, ran["hopper"].status) == (2, "unsupported")
    assert "capability 99.0" in ran["hopper"].reason


def test_broken_suites_are_named_and_the_rest_still_run(tmp_path):
    case = "return Case(torch.sin, torch.sin, args=(torch.randn(9000),))"
    suites = {
        "a/good.py": f"import helper\n@check(n=[helper.N])\ndef good(n):\n    {case}",
        "b/good.py": f"import helper\n@check(n=[helper.N])\ndef also(n):\n    {case}",
        "syntax.py": "def (",
        "missing.py": "import no_such_module",
        "exits.py": "raise SystemExit(0)",
        "segfaults.py": "import ctypes\nctypes.string_at(0)",
        "twice.py": f"@check()\ndef twin():\n    {case}\n" * 2,
        "unstable.py": f"@check(f=[lambda: 1])\ndef unstable(f):\n    {case}",
        "no_values.py": f"@check(n=[])\ndef no_values(n):\n    {case}",
        "clash.py": f"@check(n=[1, '1'])\ndef clash(n):\n    {case}",
        "cases.py": """
            @check()
            def not_a_case():
                return 3
            @check()
            def bare_tensor():
                return Case(torch.sin, torch.sin, args=(torch.randn(3)))
            @check()
            def misspelt():
                return Case(torch.sin, torch.sin, args=(torch.randn(3),), skip_probes=["layuot"])
            @check()
            def bad_reference():
                return Case(torch.sin, lambda x: x.nope(), args=(torch.randn(3),))
        """,
    }
    for name, body in suites.items():
        write_suite(tmp_path / name, body)
    for n, folder in enumerate("ab"):
        (tmp_path / folder / "helper.py").write_text(f"N = {n}")
    flags = ("--mode", "eager", "--explore=off")
    ran = ulpwatch(tmp_path, "check", *suites, *flags, to=tmp_path / "r.json")
    assert ran.code == 2
    assert ran["good[n=0]"].status == ran["also[n=1]"].status == "pass"
    for words in [
        "syntax.py does not import: SyntaxError",
        "missing.py does not import: ModuleNotFoundError: No module named 'no_such_module'",
        "exits.py does not import: SystemExit",
        "segfaults.py does not import: it crashed with SIGSEGV",
        "twice.py: check twin: a duplicate name",
        "unstable.py: check unstable: parameter f: a function has no stable text form",
        "no_values.py: check no_values: parameter n has no values",
        "clash.py: check clash: two of its cases are both named clash[n=1]",
        "not_a_case() gave a int, not a Case",
        "write args=(x,)",
        "unknown probe 'layuot'; did you mean 'layout'?",
        "the reference raised in fp64: AttributeError",
    ]:
        assert words in ran.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "there is no ulpwatch.toml"),
        (["nowhere.py"], "no suite matches 'nowhere.py'"),
        (["empty.py"], "the suite is empty"),
        (["empty.py", "--device", "cuda:99"], "device cuda:99 is not available"),
        (
            ["empty.py", "--baseline", "empty.py"],
            "cannot read the baseline empty.py: it is not JSON",
        ),
        (["empty.py", "--baseline", "gone.json"], "cannot read the baseline gone.json"),
        (["empty.py", "--mode", "eagre"], "invalid choice: 'eagre'"),
    ],
)
def test_what_cannot_run_exits_2_with_the_cause(tmp_path, arguments, words):
    write_suite(tmp_path / "empty.py", "")
    ran = ulpwatch(tmp_path, "check", *arguments, to=tmp_path / "r.json")
    assert ran.code == 2
    assert words in ran.out + ran.err


def test_benchmarks(tmp_path):
    suite = """
        @benchmark()
        def timed():
            x = torch.randn(256, 1024, requires_grad=True)
            return Case(torch.exp, lambda x: torch.e**x, args=(x,), bytes=2 * x.nbytes)

        @benchmark()
        def wrong():
            return Case(torch.sin, torch.cos, args=(torch.randn(100),))

        calls = []

        @benchmark()
        def decays():
            def op(x):
                calls.append(1)
                return x.sin() if len(calls) < 5 else x

            return Case(op, torch.sin, args=(torch.randn(100),), modes=["eager"])

        @check()
        def not_timed():
            raise AssertionError
    """
    write_suite(tmp_path / "suite.py", suite)
    modes = ["--mode", "eager", "--mode", "export"]
    ran = ulpwatch(tmp_path, "bench", "suite.py", *modes, to=tmp_path / "r.json")
    assert {result.check for result in ran.report.results} == {"timed", "wrong", "decays"}
    for mode in ("eager", "export"):
        forward, backward = (ran["timed", mode].timings[way] for way in ("forward", "backward"))
        assert min(forward.samples) <= forward.median <= max(forward.samples)
        assert len(backward.samples) >= 5
        assert forward.reference_median > 0
        assert forward.peak_memory == 2**20
        assert forward.bytes_per_second == pytest.approx(2**21 / forward.median, rel=1e-3)
        assert backward.bytes_per_second is None
    assert (ran["wrong"].status, ran["wrong"].timings) == ("fail", {})
    assert ran["decays"].reason.startswith("after timing, output differs")
