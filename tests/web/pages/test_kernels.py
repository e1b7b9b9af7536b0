"""What the pages make of a run's record."""

import html
import re

import pytest

from support.histories import blamed, drain
from support.records import calling, reaching, record_of
from support.reports import measured
from ulpwatch.reach import INSTALLED, Imports

pytestmark = pytest.mark.only_on("sqlite")

KERNELS = "import triton\n" + "".join(f"@triton.jit\ndef k{n:03}(x): ...\n" for n in range(150))
FILE = f"{INSTALLED}pkg/kernels.py"


def text_of(site, path):
    page = site.http.get(path, follow_redirects=True).raise_for_status().text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


def test_coverage_has_the_unreached_kernels_first_and_can_be_searched(site):
    both = [(measured("<b>", mode=mode), calling(f"{FILE}::k000")) for mode in ("compile", "eager")]
    site.judge(reaching(record_of({FILE: KERNELS}), *both))
    page, reached = "/projects/demo/coverage", "k000pkg/kernels.py Triton <b> eager, compile"
    first = text_of(site, page)
    assert "1 of the package's 150" in first
    assert re.findall(r"k\d{3}", first) == [f"k{n:03}" for n in range(1, 101)]
    assert reached in text_of(site, f"{page}?offset=100")
    assert reached not in text_of(site, f"{page}?offset=100&gaps=1")
    assert re.findall(r"k\d{3}", text_of(site, f"{page}?q=<b>")) == ["k000"]


def test_a_bisected_regression_leads_with_the_changed_code_that_its_case_reaches(site):
    def ran(version, library, rms):
        files = dict.fromkeys(("a/norm.py", "pkg/a.py"), f"def f(): return {version}\n")
        files["pkg/norm.py"] = f"def norm(): return {version}\ndef unused(): return {version}\n"
        sources = {f"src/{name}": text for name, text in files.items()}
        sources |= {f"z/{name}[1].cu": library for name in ("gemm", "scan")}
        record = record_of(
            {INSTALLED + name: text for name, text in files.items()},
            files={f"{INSTALLED}pkg/_C.so": library},
            imports={"suites": Imports(files=(f"{INSTALLED}pkg/_C.so",))},
        )
        reach = calling("torch.ops.pkg.scan", code=[f"{INSTALLED}pkg/norm.py::norm"])
        return site.repo.commit(files=sources), reaching(record, (measured("a", rms), reach))

    history = dict([ran(1, "1", 0.3), ran(2, "1", 0.3), ran(3, "3", 1.4), ran(4, "3", 1.4)])
    shas = list(history)
    for sha in (shas[0], shas[-1]):
        site.judge(history[sha], sha)
    assert len(drain(site, history)) == 2
    assert blamed(site, shas) == [(1, 2, "accuracy", "a")]

    assert "in the diff norm in pkg/norm.py pkg/_C.so To see it" in text_of(site, "/regressions/1")
    order = re.findall(r"diff --git a/(\S+)", text_of(site, "/regressions/1/diff"))
    assert order == [
        "z/scan[1].cu",
        "z/gemm[1].cu",
        "src/pkg/norm.py",
        "src/a/norm.py",
        "src/pkg/a.py",
    ]
