"""The ops that tests call, from the server's verdict to the pages."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from support.histories import blamed, drain, push
from support.reports import measured, recorded, report
from ulpwatch.report import Finding

pytestmark = pytest.mark.only_on("sqlite")

LAYOUT = "layout with x transposed"
GRAPH_BREAK = {"status": "known", "reason": "a graph break", "faults": ("exception",)}


def called(op, mode="eager", outcome="right", **fields):
    params = {"test": "tests/test_ops.py::test_norm"}
    result = measured(f"kernels.{op}", mode=mode, params=params, suite="", outputs=(), **fields)
    if result.status == "known":
        return result
    finding = Finding(
        id=f"{result.check}: layout x",
        summary="wrong when x is transposed",
        input=LAYOUT,
        reason="output differs",
        inputs={LAYOUT: "output differs"},
    )
    findings = (finding,) if outcome == "wrong" else ()
    return replace(result, derived={LAYOUT: outcome}, findings=findings)


def ops(norm="right", **rope):
    never_worked = called("gather", outcome="wrong"), called("gather", "compile", **GRAPH_BREAK)
    others = called("norm", "compile"), called("rope"), called("rope", "compile", **rope)
    return report(recorded(), called("norm", outcome=norm), *others, *never_worked)


def test_what_stops_working_is_bisected_and_coverage_shows_it_beside_the_gaps(site, page):
    shas, history = push(site, ops(), ops("wrong"), *[ops("wrong", **GRAPH_BREAK)] * 2)
    drain(site, history)
    assert blamed(site, shas) == [
        (0, 1, "failure", "kernels.norm"),
        (1, 2, "failure", "kernels.rope"),
    ]

    page.goto(f"{site.url}/projects/demo/coverage")
    rows = page.locator(".matrix").last.locator("tbody tr")
    expect(rows).to_have_text(
        [
            "kernels.gather ◆ has findings 0/1 ! gap 0/1",
            "kernels.norm ▲ regressed ✓ works 1/1",
            "kernels.rope ✓ works 1/1 ▲ regressed",
        ]
    )
    rows.get_by_role("link", name="gap").click()
    expect(page.locator("main")).to_contain_text("a graph break")
    for row, words in [(1, "wrong when x is transposed"), (2, "--input 'as called'")]:
        page.goto(f"{site.url}/projects/demo/coverage")
        rows.nth(row).get_by_role("link", name="regressed").click()
        expect(page.locator("main")).to_contain_text(words)
        page.wait_for_load_state("networkidle")  # A plot with no history would log an error.
