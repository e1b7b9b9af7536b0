"""Histories whose commits have known reports, for tests of regressions."""

from dataclasses import replace


def push(site, *reports):
    """Makes a commit for each report, and runs only the first and the last."""
    history = {site.repo.commit(): one for one in reports}
    shas = list(history)
    for sha in (shas[0], shas[-1]):
        site.judge(history[sha], sha)
    return shas, history


def drain(site, history):
    """Answers each job with only what it asks for, as the harness would. Returns the leases."""
    leases = []
    while lease := site.claim():
        whole, wanted = history[lease.source.sha], lease.assignment.selection
        results = tuple(result for result in whole.results if not wanted or result.key in wanted)
        code = None if results or whole.errors else "no_such_case"
        errors = ("no case matches 'a'",) if code else whole.errors
        site.answer(replace(whole, results=results, errors=errors, error_code=code), lease)
        leases.append(lease)
    return leases


def blamed(site, shas):
    """Each regression's range, by place in `shas`, with its kind and checks."""
    found = site.regressions()
    assert not any(r["bisecting"] for r in found)
    ranges = [(shas.index(r["last_good"]), shas.index(r["first_bad"]), r) for r in found]
    for good, bad, r in ranges:
        assert r["culprit"] == (shas[bad] if bad - good == 1 else None)
    return sorted((good, bad, r["kind"], "".join(r["checks"])) for good, bad, r in ranges)
