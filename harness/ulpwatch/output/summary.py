"""A report as Markdown: what `--summary` writes, and the body of a server's comment."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ulpwatch.figures import ulps
from ulpwatch.output import acceptance
from ulpwatch.output.before_after import as_compared, figure_changes
from ulpwatch.output.bits import other_bits
from ulpwatch.output.findings import by_id
from ulpwatch.output.kernel_notes import grouped
from ulpwatch.output.like_failures import fold_errors
from ulpwatch.output.markdown import code, fenced, folded, within_limit
from ulpwatch.output.text import duration
from ulpwatch.report import KernelNote, Key, Report, Result
from ulpwatch.verdict.compare import Comparison, results_by_key
from ulpwatch.verdict.judgement import judge, severity
from ulpwatch.verdict.outcome import OUTCOMES, Outcome, outcome_of

#: How many results of one outcome a summary may name.
MOST_LISTED = 25
PASSED, ACCEPTED = "Nothing is newly wrong", "What got worse was accepted"
REST_ON_THE_SERVER = "The run's page has the rest."
_SHOWN_WRONG, _SHOWN_FINDINGS, _SHOWN_CAUSES, _SHOWN_ACCEPTED, _SHOWN_ERRORS = 15, 10, 5, 5, 3
_OTHERS: dict[Outcome, str] = {
    "flaky": "flaky",
    "already_failing": "already failing on the baseline",
    "improved": "improved",
    "removed": "removed",
}


class Links(NamedTuple):
    """What only a server can offer.

    Attributes:
        plot: Gives the address of a result's history.
        reproduce: Gives the command that fetches, builds and shows a result, or the whole job.
    """

    plot: Callable[[Result], str]
    reproduce: Callable[[Key | None], str]


@dataclass(frozen=True, kw_only=True)
class Excerpt:
    """As much of one report as a summary shows, so that a server need not unpack it all.

    Attributes:
        counts: How many results have each outcome.
        listed: At least the first `MOST_LISTED` of each outcome: the worst, or those with notes.
        before: The baseline's results, for at least so many of the newly wrong.
        with_findings: Results that have a new finding.
        baseline: Its name in Markdown, or "" if there is none.
        pool: Its name, if the summary covers several.
        carried: How many results were carried over.
        not_carried: Why none could be.
        offers_lines: Whether to show the lines that would accept its losses.
    """

    counts: Mapping[str, int]
    listed: Mapping[Outcome, Sequence[Result]]
    before: Mapping[Key, Result] = field(default_factory=dict)
    with_findings: Sequence[Result] = ()
    kernel_notes: Sequence[KernelNote] = ()
    errors: Sequence[str] = ()
    baseline: str = ""
    baseline_note: str = ""
    pool: str = ""
    carried: int = 0
    not_carried: str = ""
    offers_lines: bool = True
    links: Links | None = None

    @property
    def on_pool(self) -> str:
        return f" on {self.pool}" if self.pool else ""

    @property
    def rest(self) -> str:
        return REST_ON_THE_SERVER if self.links else "`--html` and `--json` have the rest."


def render(comparison: Comparison) -> str:
    report, excerpt = comparison.report, _excerpt_of(*comparison)
    judgement = judge(report)
    sign = "✅" if judgement.passed or judgement.accepted else "❌"
    blocks = [title(sign, headline(report))]
    if not report.errors:  # The reason would be the first error, which has a section.
        blocks.append(code(judgement.reason))
    if comparison.against:
        blocks.append(f"The baseline is {code(comparison.against, 500)}.")
    blocks.extend(sections([excerpt]))
    sentence, names = other_bits(report, comparison.baseline)
    if names:
        blocks.append(f"{sentence}\n\n" + "\n".join(f"- {code(one, 200)}" for one in names))
    elif sentence:
        blocks.append(sentence)
    return within_limit(blocks, excerpt.rest) + "\n"


def title(sign: str, words: str) -> str:
    return f"### {sign} ulpwatch: {words}"


def headline(report: Report) -> str:
    judgement = judge(report)
    if judgement.passed or judgement.accepted:
        return PASSED if judgement.passed else ACCEPTED
    return headline_of_failure(sum(r.newly_wrong and not r.accepted_why for r in report.results))


def headline_of_failure(newly_wrong: int) -> str:
    return f"{newly_wrong} newly wrong" if newly_wrong else "The commit could not be checked"


def _excerpt_of(report: Report, baseline: Report | None, against: str) -> Excerpt:
    groups: dict[Outcome, list[Result]] = {outcome: [] for outcome in OUTCOMES}
    for result in sorted(report.results, key=lambda result: not result.notes):
        groups[outcome_of(result)].append(result)
    groups["newly_wrong"].sort(key=severity)
    return Excerpt(
        counts={outcome: len(results) for outcome, results in groups.items()},
        listed=groups,
        before=results_by_key(baseline) if baseline else {},
        with_findings=[result for result in report.results if result.findings],
        kernel_notes=report.kernel_notes,
        errors=fold_errors(report.errors),
        baseline=code(against, 100) if baseline else "",
        carried=sum(result.carried for result in report.results),
        not_carried=report.not_carried,
    )


def sections(excerpts: Sequence[Excerpt]) -> Iterator[str]:
    """The blocks below the headline, in the order in which a reviewer needs them."""
    for section in (
        _what_ran,
        _errors,
        _newly_wrong,
        _to_accept,
        _accepted,
        _kernels,
        _new_findings,
        _others,
    ):
        for excerpt in excerpts:
            yield from section(excerpt)


def name(case: str, mode: str) -> str:
    return f"{code(case, 200)} in {code(mode, 20)}"


def _what_ran(excerpt: Excerpt) -> Iterator[str]:
    total = sum(excerpt.counts.values()) - excerpt.counts.get("removed", 0)
    if not total:
        return
    ran = total - excerpt.carried
    text = f"{ran:,} result{'s' * (ran != 1)} ran{excerpt.on_pool}, and "
    if excerpt.carried:
        verb = "was" if excerpt.carried == 1 else "were"
        yield f"{text}{excerpt.carried:,} {verb} carried over, being out of the change's reach."
    elif excerpt.not_carried:
        yield f"{text}none was carried over: {code(excerpt.not_carried)}"
    else:
        yield f"{text}none was carried over."


def _errors(excerpt: Excerpt) -> Iterator[str]:
    for error in excerpt.errors[:_SHOWN_ERRORS]:
        yield f"#### Could not be checked{excerpt.on_pool}\n\n{fenced(error[:3000])}"
    if excerpt.errors and excerpt.links:
        yield fenced(excerpt.links.reproduce(None))


def _newly_wrong(excerpt: Excerpt) -> Iterator[str]:
    listed = excerpt.listed["newly_wrong"]
    accepted = sum(bool(result.accepted_why) for result in listed)
    if not (results := listed[: len(listed) - accepted][:_SHOWN_WRONG]):
        return
    against = f"against {excerpt.baseline}" if excerpt.baseline else "with no baseline"
    yield f"#### Newly wrong{excerpt.on_pool}, {against}"
    if excerpt.baseline_note:
        yield code(excerpt.baseline_note)
    if excerpt.links:
        yield "Each first command works in any folder, and each second one in your own build."
    for result in results:
        yield "\n\n".join(_explain(result, excerpt))
    if more := excerpt.counts["newly_wrong"] - accepted - len(results):
        yield f"And {more} more. {excerpt.rest}"


def _to_accept(excerpt: Excerpt) -> Iterator[str]:
    if excerpt.offers_lines and (lines := acceptance.lines_to_paste(excerpt.listed["newly_wrong"])):
        yield f"{acceptance.HOW}\n\n{fenced(lines)}"


def _accepted(excerpt: Excerpt) -> Iterator[str]:
    by_reason: dict[str, list[Result]] = {}
    for result in excerpt.listed["newly_wrong"]:
        if result.accepted_why:
            by_reason.setdefault(result.accepted_why, []).append(result)
    if by_reason:
        yield f"#### Accepted in the config{excerpt.on_pool}"
    for why, results in by_reason.items():
        items = [f"- {name(*r.key)}: {code(r.reason, 200)}" for r in results[:_SHOWN_ACCEPTED]]
        if results[_SHOWN_ACCEPTED:]:
            items.append(f"- and {len(results) - _SHOWN_ACCEPTED} more")
        yield f"The reason is {code(why)}\n\n" + "\n".join(items)


def _explain(result: Result, excerpt: Excerpt) -> Iterator[str]:
    links = excerpt.links
    change = _before_and_after(*as_compared(excerpt.before.get(result.key), result))
    plot = f" · [plot]({links.plot(result)})" if links else ""
    yield f"{name(*result.key)}: **{change}**{plot}"
    yield code(result.reason)
    for cause in result.further_causes[:_SHOWN_CAUSES]:
        yield f"Also: {code(cause.reason)}"
    if links:
        yield fenced(links.reproduce(result.key))
    if not result.with_baseline_check:  # The commit's own check would show nothing.
        yield fenced(result.command)


def _before_and_after(old: Result | None, new: Result) -> str:
    """The figure that the reason is about, before and after."""
    if old is None:
        return f"new → {new.status}"
    if new.broken_input is not None:
        then, now = (side.derived.get(new.broken_input) for side in (old, new))
        return f"{then or 'right'} → {now or 'wrong'} on a derived input"
    for change in figure_changes(old, new):
        if change.blamed and change.before is not None:
            before, after = change.before, change.after
            if change.figure == "error":
                return f"{ulps(before)} → {ulps(after)} ULP"
            if change.figure == "time":
                return f"{duration(before)} → {duration(after)}"
            return f"{before / 2**20:,.1f} MiB → {after / 2**20:,.1f} MiB"
    return f"{old.status} → {new.status if new.status != 'pass' else 'regressed'}"


def _kernels(excerpt: Excerpt) -> Iterator[str]:
    for group in grouped(excerpt.kernel_notes):
        items = "\n".join(f"- {line}" for line in group.lines(lambda text: code(text, 200)))
        yield f"#### ⚠️ {group.heading}{excerpt.on_pool}\n\n{group.meaning}\n\n{items}"


def _new_findings(excerpt: Excerpt) -> Iterator[str]:
    if not (found := [one for one in by_id(excerpt.with_findings) if one[1].is_new]):
        return
    yield f"#### New findings{excerpt.on_pool}"
    yield "These are wrong on inputs that ulpwatch derived from the cases. They fail nothing."
    for result, finding, _ in found[:_SHOWN_FINDINGS]:
        yield (
            f"{name(*result.key)}: {code(finding.summary)}\n\n{code(finding.reason)}\n\n"
            f"{fenced(result.command_with(finding.input))}"
        )
    if found[_SHOWN_FINDINGS:]:
        yield excerpt.rest


def _others(excerpt: Excerpt) -> Iterator[str]:
    for outcome, words in _OTHERS.items():
        if results := excerpt.listed[outcome][:MOST_LISTED]:
            count = excerpt.counts[outcome]
            yield _listing(f"{count} {words}{excerpt.on_pool}", results, count)
    # A note may tell of a weakened check.
    kinds: tuple[Outcome, ...] = ("known", "passed", "unsupported")
    if found := [r for kind in kinds for r in excerpt.listed[kind][:MOST_LISTED] if r.notes]:
        yield _listing(f"Notes for the reviewer{excerpt.on_pool}", found, len(found))


def _listing(heading: str, results: Sequence[Result], count: int) -> str:
    items = [
        f"{name(*r.key)}: {code('; '.join(r.notes) or r.reason or r.change or '', 200)}"
        for r in results
    ]
    if count > len(results):
        items.append(f"and {count - len(results)} more")
    return folded(heading, items)
