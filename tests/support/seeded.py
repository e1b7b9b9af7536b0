"""A site whose history has one of each thing that a page must show. Its tests only read it."""

from contextlib import contextmanager
from dataclasses import replace

from support.histories import drain
from support.reports import detailed, explored, measured, recorded, report, timed
from support.repos import Repo
from support.site import running_site
from ulpwatch.report import Paired, Weakness
from ulpwatch.verdict.rematch_records import Answer, Speed

WIDTH = "size x[1]=33"


def _norm(rms, grad_rms):
    grad = replace(detailed(rms=grad_rms).outputs[0], name="grad of x")
    return replace(result := detailed("norm", rms), outputs=(*result.outputs, grad))


def _softmax(outcome, ratio):
    return explored(outcome, "softmax", ratios={WIDTH: ratio})


def _tests(loses):
    """The last one loses the most."""
    return [recorded(f"test_{n}", 1e-5 * n if loses else 1e-7) for n in range(1, 24)]


def _rope(*errors):
    return [measured("rope", rms, params={"n": n}) for n, rms in enumerate(errors)]


def _weakness(line, kind):
    source, advice = "allclose(<b>out</b>, ref, atol=0.1)", "use atol=2e-06"
    place = {"file": "tests/test_shapes.py", "line": line}
    return Weakness(**place, kind=kind, source=source, reason="zeros pass", advice=advice)


_AUDIT = (_weakness(9, "under a ULP"), *(_weakness(line, "zeros") for line in (20, 30, 40, 40)))
_START = [
    _norm(0.29, 0.29),
    replace(_norm(0.29, 0.29), mode="compile"),
    _softmax("right", 0.2),
    *(explored("wrong", "gather", params={"n": n}) for n in (1, 2)),
    timed(),
    *_rope(0.29, 0.29),
    *(detailed(check, definition="first") for check in ("gelu", "relu", "silu")),
    *(measured("sound", mode=mode) for mode in ("eager", "compile")),
    *_tests(False),
    recorded("test_expected_to_fail", 0.5, status="known", reason="xfail"),
    *(recorded(f"test_dtype_{n}", None) for n in (1, 2)),
    *(recorded(f"test_shape_{n}", None, "tests/test_shapes.py", audit=_AUDIT) for n in (1, 2)),
]
#: Each commit's subject, and the results that it changes. The last three are one push.
_COMMITS = {
    "Add the checks": _START,
    "Tile the softmax by 32": [_softmax("wrong", 93.0)],
    "Accumulate the norm in bf16": [_norm(0.6, 0.9)],
    "Use fast math": _tests(True),
    "Unroll the loop": [timed(seconds=2e-3)],
    "Tidy the checks": [
        detailed("gelu", declared_budget=9.0, definition="edited"),
        measured("relu", status="unsupported", reason="too slow", outputs=(), definition="edited"),
    ],
    "Rename a variable": [],
    "Fuse the rotation": _rope(0.9, 0.3),
    "Update the README": [],
}


@contextmanager
def seeded_site(folder):
    """Its `shas` and `runs` are by subject. Regressions 1 to 5 are open, in the commits' order."""
    database = f"sqlite:///{folder / 'seeded.db'}"
    with running_site(folder / "data", database, Repo(folder / "repo")) as site:
        history, results, site.shas = {}, {}, {}
        site.rematcher = lambda lease: _rematch(history, lease)
        for subject, changed in _COMMITS.items():
            results |= {result.key: result for result in changed}
            if subject == "Tidy the checks":
                del results["silu", "eager"]
            site.shas[subject] = sha = site.repo.commit(subject)
            history[sha] = report(*results.values())
            if subject not in ("Rename a variable", "Fuse the rotation"):
                site.post(sha)
                drain(site, history)
        runs = site.get("/projects/demo/runs")["items"]
        site.runs = {run["subject"]: run["url"] for run in runs}
        yield site


def _rematch(history, lease):
    """Paired times are the commits' own, and the baseline's checks find nothing worse."""
    crossed = lease.assignment.request.their_checks
    theirs = [one for one in history[lease.assignment.rival.sha].measurements if one.key in crossed]
    new, old = (
        next(r.timings["forward"].median for r in history[source.sha].results if r.timings)
        for source in (lease.source, lease.assignment.rival)
    )
    ratio = new / old
    paired = Paired("slower" if ratio > 1 else "same", ratio, 0.99 * ratio, 1.01 * ratio, 8)
    return Answer(speeds=(Speed("speed", "eager", "forward", paired),), their_checks=tuple(theirs))
