"""The page that `--html` writes: one file, which asks for nothing else.

It needs only Jinja, which comes with torch, so it works where the server's libraries are missing.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from markupsafe import Markup

from ulpwatch.figures import Detail
from ulpwatch.output import acceptance
from ulpwatch.output.before_after import as_compared
from ulpwatch.output.findings import by_id
from ulpwatch.output.kernel_notes import grouped
from ulpwatch.output.like_failures import fold_errors
from ulpwatch.output.summary import headline
from ulpwatch.output.text import printable
from ulpwatch.report import Key, Result
from ulpwatch.verdict.compare import Comparison, results_by_key
from ulpwatch.verdict.judgement import judge
from ulpwatch_service.outcomes import summary_of, tally, worst_first
from ulpwatch_service.results.cells import count_marks, gather, worst_checks_first
from ulpwatch_web.formats import mode_rank
from ulpwatch_web.results.error_maps import errors_of
from ulpwatch_web.results.rows import Row, row_of
from ulpwatch_web.templating import make_environment

#: Rows end at whichever of these they reach first, so that a page of any report opens at once.
MOST_ROWS, MOST_CHARACTERS = 300, 2_000_000
_SHOWN_CHECKS, _SHOWN_FINDINGS, _SHOWN_ERRORS, _SHOWN_MAPS, _OPEN_ROWS = 40, 20, 20, 3, 3
_STATIC = Path(__file__).with_name("static")


def render(comparison: Comparison) -> str:
    report, baseline, against = comparison
    environment = make_environment()
    results = _in_turns(worst_first(report.results))
    tallies = tally(map(summary_of, results))
    line = environment.get_template("report_row.html").render
    rows = list(_rows(results, results_by_key(baseline) if baseline else {}, line))
    wrong = sum(result.newly_wrong for result in results)
    checks = worst_checks_first([gather(tallies, lambda one: one.check)])
    script = (_STATIC / "page.js").read_text(encoding="utf-8")
    styles = ((_STATIC / name).read_text(encoding="utf-8") for name in ("style.css", "results.css"))
    page = environment.get_template("report.html").render(
        report=report,
        against=against,
        headline=headline(report),
        judgement=judge(report),
        errors=fold_errors(report.errors)[:_SHOWN_ERRORS],
        wrong=wrong,
        wrong_rows=rows[:wrong],
        other_rows=rows[wrong:],
        to_accept=acceptance.lines_to_paste(results[:wrong]),
        how_to_accept=acceptance.HOW,
        found=list(by_id(results))[:_SHOWN_FINDINGS],
        kernel_notes=list(grouped(report.kernel_notes)),
        carried=sum(result.carried for result in results),
        marks=count_marks(tallies),
        checks=checks[:_SHOWN_CHECKS],
        hidden_checks=len(checks[_SHOWN_CHECKS:]),
        modes=sorted({one.mode for one in tallies}, key=mode_rank),
        cells=gather(tallies, lambda one: (one.check, one.mode)),
        style=Markup("\n".join(styles)),
        script=Markup(script),
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        icon=f"data:image/svg+xml;base64,{_base64((_STATIC / 'icon.svg').read_bytes())}",
    )
    return printable(page)


def _in_turns(results: Sequence[Result]) -> list[Result]:
    """Among the newly wrong, each check's worst comes first, so that none crowds out the rest."""
    seen: Counter[str] = Counter()
    turns = []
    for result in results:
        if result.newly_wrong:
            seen[result.check] += 1
            turns.append((bool(result.accepted_why), seen[result.check], result))
    turns.sort(key=lambda turn: turn[:2])
    return [*(turn[2] for turn in turns), *results[len(turns) :]]


def _rows(
    results: Sequence[Result], before: Mapping[Key, Result], line: Callable[..., str]
) -> Iterator[Markup]:
    space = MOST_CHARACTERS
    for place, result in enumerate(results[:MOST_ROWS]):
        row = row_of(before.get(result.key), result)
        is_open = result.newly_wrong and place < _OPEN_ROWS
        text = line(row=row, maps=_maps(row), is_open=is_open)
        if (space := space - len(text)) < 0:
            return
        yield Markup(text)


def _maps(row: Row) -> list[dict[str, object]]:
    """For the outputs that it is blamed for. Failing that, for its chief one."""
    if not row.is_about_its_own_input:
        return []
    old, new = map(_details, as_compared(row.old, row.new))
    shown = [one for one in row.figures if one.figure == "error" and one.part in new]
    blamed = [one for one in shown if one.blamed][:_SHOWN_MAPS]
    return [errors_of(one.part, old, new) for one in blamed or shown[:1]]


def _details(result: Result | None) -> dict[str, Detail]:
    return {one.name: one.detail for one in result.outputs if one.detail} if result else {}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
