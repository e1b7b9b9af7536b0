"""Asking a server what an address stands for."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ulpwatch.codec import from_data
from ulpwatch.report import FAILING, Key, Report, Result
from ulpwatch.verdict.compare import compare_result
from ulpwatch.verdict.new_bits import as_the_rematch_saw
from ulpwatch_cli.client import Client, project_path
from ulpwatch_cli.reproduce.address import Address
from ulpwatch_cli.reproduce.faults import Fault, Target
from ulpwatch_service.errors import Refusal
from ulpwatch_service.outcomes import summary_of
from ulpwatch_service.queue.interface import Source
from ulpwatch_service.regressions.members import members_by_kind

_EXACT_FILTERS = ("check", "case", "mode")


@dataclass(frozen=True)
class _Job:
    """One pool's part of a run, with its run and its project, as the API gives the three."""

    client: Client
    project: Any
    run: Any
    job: Any

    @property
    def source(self) -> Source:
        shas = self.run["commit"], self.job["suite_from"]
        if not all(re.fullmatch("[0-9a-f]{40}", sha) for sha in shas if sha is not None):
            raise ValueError("a commit is not a SHA")  # It would go into git's arguments.
        return Source(*shas, self.run["fork"], self.project["subfolder"])

    def of_run(self, run_id: int) -> "_Job":
        """The same pool's part of another run."""
        run = self.client.call("GET", f"/runs/{run_id:d}")
        return replace(self, run=run, job=_job_on(run, self.job["pool"]))

    def baseline(self) -> "_Job | None":
        run_id = self.job["baseline_run"]
        return self.of_run(run_id) if run_id else None

    def results(self, **query: str) -> Iterator[Result]:
        """Worst first. Each page is fetched only when it is reached."""
        for page in self.client.pages(f"/runs/{self.run['id']:d}/results", **query):
            own = (item for item in page["items"] if item["pool"] == self.job["pool"])
            results = (from_data(Result, item) for item in own)
            yield from (one for one in results if one.change != "removed" or one.newly_wrong)

    def find(self, keys: Collection[Key]) -> dict[Key, Result]:
        if not keys:
            return {}
        found = {}
        for result in self.results():
            if result.key in keys:
                found[result.key] = result
            if len(found) == len(keys):
                break
        return found

    def rival_of(self, bad: "_Job") -> Source | None:
        """The same commit, built again here, would be no rival: it would have one environment."""
        return None if self.source == bad.source else self.source

    def target(self, good: "_Job | None", errors: list[str], *faults: Fault) -> Target:
        last_built = good.rival_of(self) if good and errors else None
        environment = self.job["environment"]
        if good and last_built:  # Nothing may have run, and then none was recorded.
            environment = environment or good.job["environment"]
        where = self.project["url"], self.source, self.run["subject"], environment
        return Target(*where, faults, tuple(errors), last_built)


def look_up(client: Client, address: Address) -> Target:
    try:
        return (_of_regression if address.is_regression else _of_run)(client, address)
    except (KeyError, TypeError, ValueError) as error:
        raise Refusal(
            f"{client.url} does not answer as this release of ulpwatch does ({error!r:.200}); "
            "it may be an older one"
        ) from None


def _of_regression(client: Client, address: Address) -> Target:
    regression = client.call("GET", f"/regressions/{address.id}")
    run = client.call("GET", f"/runs/{regression['run']:d}")
    bad = _with_project(client, run, _job_on(run, regression["pool"]))
    good, members, remarks = bad.of_run(regression["good_run"]), regression["results"], []
    if change := regression["environment_change"]:
        remarks.append(f"It came with an upgrade of the worker: {change}.")
    if regression["kind"] == "build":
        return replace(bad.target(good, bad.job["errors"]), remarks=tuple(remarks))
    if (number := int(address.query.get("member", 0))) >= len(members):
        raise Refusal(f"regression {address.id} has no result number {number}")
    key = members[number]["case"], members[number]["mode"]
    if (seen := bad.find([key]).get(key)) is None:
        raise Refusal(f"run {run['id']} has no result for {key[0]} in {key[1]}")
    # The run's own baseline need not be the last good commit, and an upgrade's run has none.
    before = good.find([key]).get(key)
    if before and not (seen.with_baseline_check or seen.on_baseline_code):
        paired = {name: timing.paired for name, timing in seen.timings.items() if timing.paired}
        seen = compare_result(seen.measurement, as_the_rematch_saw(before, seen), paired)
    if len(members) > 1:
        remarks.append(
            f"It affects {len(members)} results. For another, end the address with ?member=N, "
            f"from 0 to {len(members) - 1}."
        )
    seen = replace(seen, reason=members[number]["reason"])
    fault = Fault(regression["kind"], seen, before, good.rival_of(bad))
    return replace(bad.target(good, [], fault), remarks=tuple(remarks))


def _of_run(client: Client, address: Address) -> Target:
    run, query = client.call("GET", f"/runs/{address.id}"), address.query
    wrong = [job for job in run["jobs"] if job["errors"] or job["counts"].get("newly_wrong")]
    job = _job_on(run, query.get("pool") or (wrong or run["jobs"])[0]["pool"])
    if job["status"] != "finished":
        raise Refusal(f"run {address.id} has not been judged yet")
    bad = _with_project(client, run, job)
    narrowed = any(query.get(name) for name in ("q", "check", "case", "mode", "outcome"))
    results = _chosen(bad, query) if narrowed else list(bad.results(outcome="newly_wrong"))
    errors = [] if narrowed else job["errors"]
    if not (results or errors):
        what = "no wrong result that matches the address" if narrowed else "nothing newly wrong"
        raise Refusal(f"run {address.id} has {what}, so there is nothing to reproduce")
    others = (other["pool"] for other in wrong if other is not job and not query.get("pool"))
    remarks = (f"It is wrong on {pool} too. For that, add ?pool={pool}." for pool in others)
    good = bad.baseline()
    return replace(bad.target(good, errors, *_faults(bad, good, results)), remarks=tuple(remarks))


def _chosen(job: _Job, query: Mapping[str, str]) -> list[Result]:
    """The worst of the results that a page's filters keep. A sound one has to be named."""
    search = query.get("q", "").strip().casefold()
    kept = [
        result
        for result in job.results()
        if search in result.case.casefold()
        if all(query.get(name, "") in ("", getattr(result, name)) for name in _EXACT_FILTERS)
        if summary_of(result).is_kept_by(query.get("outcome"))
    ]
    return (
        [result for result in kept if result.newly_wrong]
        or [result for result in kept if result.status in FAILING or result.findings]
        or (kept if query.get("case") or len(kept) == 1 else [])
    )


def _faults(bad: _Job, good: _Job | None, results: list[Result]) -> Iterator[Fault]:
    """A result that follows a failure is held to the last one that passed, however far back."""
    while results:
        before, left = good.find({result.key for result in results}) if good else {}, []
        for seen in results:
            old, baseline = before.get(seen.key), good.rival_of(bad) if good else None
            if seen.status == "pass" and seen.last_pass and not (old and old.status == "pass"):
                if good:
                    left.append(seen)
                    continue
                old = Result.of(seen.last_pass)
            for kind in members_by_kind(Report(results=(seen,))) or {"failure": []}:
                yield Fault(kind, seen, old, baseline)
        results, good = left, good.baseline() if good and left else None


def _with_project(client: Client, run: Any, job: Any) -> _Job:
    return _Job(client, client.call("GET", project_path(run["project"])), run, job)


def _job_on(run: Any, pool: str) -> Any:
    for job in run["jobs"]:
        if job["pool"] == pool:
            return job
    raise Refusal(f"run {run['id']} has no job on the pool {pool!r}")
