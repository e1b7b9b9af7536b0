"""From an address to the commits and the faults that it stands for. Nothing is built."""

import html
import re
import shlex
from dataclasses import replace

import pytest

from support.reports import (
    BROKEN_BUILD,
    crashed,
    explored,
    failed,
    measured,
    recorded,
    report,
    timed,
)
from support.site import TOKEN, running_site
from ulpwatch_cli.client import connect_to_link
from ulpwatch_cli.reproduce.address import Address, parse_address
from ulpwatch_cli.reproduce.command import reproduce
from ulpwatch_cli.reproduce.lookup import look_up
from ulpwatch_service.errors import Refusal
from ulpwatch_service.queue.interface import Source
from ulpwatch_service.settings import Settings

pytestmark = pytest.mark.only_on("sqlite")


def target_of(address, **settings):
    parsed = parse_address(address)
    client = connect_to_link(Settings(**settings), parsed.server)
    with client.http:
        return look_up(client, parsed)


def gist(target):
    """Each fault's case and kind, with the commit that has to be built beside it."""
    return {
        (f.seen.case, f.kind, f.baseline.sha if f.needs_comparing and f.baseline else None)
        for f in target.faults
    }


def addresses_on(site, page):
    text = html.unescape(site.http.get(page).raise_for_status().text)
    return [shlex.split(line)[2] for line in re.findall(r"ulpwatch reproduce [^<]+", text)]


def test_addresses_are_read_as_people_copy_them():
    for text in (
        "https://ci.example.com/regressions/7",
        " <https://CI.example.com:443/regressions/7/#triage>\n",
        "https://me:secret@ci.example.com/regressions/7/diff",
        "https://ci.example.com/api/v1/regressions/7",
    ):
        assert parse_address(text) == Address("https://ci.example.com", True, 7, {})
    run = Address("http://[::1]:8000", False, 12, {"case": "f[a=1,b=x y]"})
    for path in ("/runs/12", "/runs/12/", "/api/v1/runs/12/results"):
        assert parse_address(f"{run.server}{path}?case=f%5Ba%3D1,b=x+y]#results") == run
    assert parse_address("http://h/projects/p/history?check=f&run=12").id == 12
    bad = ("", "7", "file:///runs/1", "http://h/runs/x", "http://h/projects/p", "http://h:x/runs/1")
    for text in bad:
        with pytest.raises(Refusal, match="is not the address of a regression"):
            parse_address(text)
    with pytest.raises(Refusal, match="not a number"):
        parse_address("http://h/regressions/1?member=-1")


def test_each_kind_of_fault_is_found_from_its_page(site):
    odd = {"params": {"name": "a b&c='$(d)'#+"}}
    sound = (measured("wrong", **odd), measured("wrong"), measured("coarse"), measured("sound"))
    good = site.judge(report(*sound, explored(check="tiled"), timed(mib=10), recorded()))
    worse = (failed("wrong", **odd), failed("wrong"), measured("coarse", 0.9), measured("sound"))
    rest = (explored("wrong", "tiled"), timed(mib=100), recorded(error=1e-3))
    run = site.judge(report(*worse, *rest, torch="2.13.0"))
    page, base = f"/runs/{run['id']}", good["commit"]
    expected = {
        (worse[0].case, "failure", None),
        ("wrong", "failure", None),
        ("tiled", "failure", None),
        ("coarse", "accuracy", base),
        ("speed", "memory", base),
        (recorded().case, "accuracy", base),
    }

    whole = target_of(site.url + page)
    assert gist(whole) == expected
    assert (whole.source, whole.repository) == (Source(run["commit"]), str(site.repo.path))
    assert whole.environment["torch"] == "2.13.0"
    assert {name for f in whole.faults for name in f.derived_inputs} == {"size x[1]=33"}

    singles = {address: gist(target_of(address)) for address in addresses_on(site, page)}
    assert sorted(map(tuple, singles.values())) == sorted((one,) for one in expected)
    for address in singles:  # It is a page too, of that one result.
        assert site.http.get(address).text.count('<details class="result">') == 1

    members = [
        f"/regressions/{regression['id']}?member={number}"
        for regression in site.regressions()
        for number in range(len(regression["results"]))
    ]
    found = [gist(target_of(*addresses_on(site, member))) for member in members]
    assert sorted(map(tuple, found)) == sorted((one,) for one in expected)

    assert len(target_of(f"{site.url}{page}?check=wrong&outcome=newly_wrong").faults) == 2
    assert gist(target_of(f"{site.url}{page}?case=sound")) == {("sound", "failure", None)}
    assert not addresses_on(site, f"/projects/demo/compare?base={base}&head={run['commit']}")
    site.post(site.repo.commit())
    for path, cause in {
        f"/runs/{good['id']}": "has nothing newly wrong",
        f"{page}?q=nothing": "no wrong result that matches",
        f"{page}?pool=h100": "no job on the pool 'h100'",
        f"/runs/{run['id'] + 1}": "has not been judged yet",
        "/regressions/1?member=9": "no result number 9",
        "/regressions/99": "unknown regression 99",
    }.items():
        with pytest.raises(Refusal, match=cause):
            target_of(site.url + path)


def test_the_baseline_after_a_crash_an_upgrade_and_a_broken_build(site):
    passed = site.judge(report(measured()))["commit"]
    site.judge(report(crashed()))
    site.judge(report(crashed()))
    coarse = site.judge(report(measured(rms=0.9)))
    for path in (f"/runs/{coarse['id']}", f"/regressions/{site.regressions()[0]['id']}"):
        assert gist(target_of(site.url + path)) == {("norm", "accuracy", passed)}

    site.post(site.repo.commit())
    for _ in ("the commit", "its baseline, in the new environment"):
        site.answer(report(measured(rms=2.9), torch="2.14.0"))
    upgrade = target_of(f"{site.url}/regressions/{site.regressions()[0]['id']}")
    [fault] = upgrade.faults
    assert (upgrade.sources, fault.good.outputs[0].rms) == ([Source(coarse["commit"])], 0.9)
    assert fault.needs_comparing and "torch 2.13.0 → 2.14.0" in upgrade.remarks[0]

    built = site.repo.git("rev-parse", "HEAD")
    run = site.judge(BROKEN_BUILD)
    for page in (f"/runs/{run['id']}", f"/regressions/{site.regressions()[0]['id']}"):
        broken = target_of(*addresses_on(site, page))
        assert (broken.errors, broken.last_built) == (BROKEN_BUILD.errors, Source(built))


def test_old_commits_get_the_suites_that_they_ran_with(site):
    good, bad, newest = site.repo.git("rev-parse", "HEAD"), site.repo.commit(), site.repo.commit()
    body = {"until": bad, "count": 2, "suite_from": newest}
    runs = site.http.post("/api/v1/projects/demo/backfill", json=body).json()["items"]
    while lease := site.claim():
        site.answer(report(measured(rms=0.9 if lease.source.sha == bad else 0.29)), lease)
    [url] = (run["url"] for run in runs if run["commit"] == bad)
    assert target_of(url).sources == [Source(bad, newest), Source(good, newest)]


def test_a_token_goes_only_to_its_own_server(tmp_path, repo, database_url):
    with running_site(tmp_path / "data", database_url, repo, private=True) as site:
        address = site.judge(report(failed()))["url"]
        assert target_of(address, token=TOKEN).faults
        assert target_of(address, token=TOKEN, url=f"{site.url}/").faults
        with pytest.raises(Refusal, match="needs a token; set ULPWATCH_TOKEN"):
            target_of(address)
        with pytest.raises(Refusal, match="yours was not sent"):
            target_of(address, token=TOKEN, url="https://ci.example.com")
        with pytest.raises(Refusal, match="the token is wrong"):
            target_of(address, token="stale")

    def sends(server, **settings):  # It makes no request.
        with connect_to_link(Settings(data=tmp_path, **settings), server).http as http:
            return "authorization" in http.headers

    (tmp_path / "admin-token").write_text(TOKEN)
    (tmp_path / "url").write_text("http://127.0.0.1:8000")
    assert sends("http://127.0.0.1:8000") and not sends("http://127.0.0.1:8001")
    assert sends("https://ci.example.com", token=TOKEN, url="https://ci.example.com")
    assert not sends("http://ci.example.com", token=TOKEN, url="https://ci.example.com")
    assert not sends("https://ci.example.com", token=TOKEN)


def test_what_cannot_be_tried_is_refused(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    on_a_gpu = site.judge(report(replace(failed(), device="cuda"), device="cuda"))
    with pytest.raises(Refusal, match="the worker ran this on a GPU"):
        reproduce(on_a_gpu["url"])

    site.repo.path.rename(tmp_path / "moved")
    monkeypatch.setenv("ULPWATCH_DEVICE", "cpu")
    with pytest.raises(Refusal, match=r"(?s)cannot fetch .* a path on the server's machine"):
        reproduce(on_a_gpu["url"])
