"""The queue over HTTP, behind a proxy that limits bodies, rewrites headers and answers itself."""

import gzip
import random
import tracemalloc
from dataclasses import replace

import pytest

from support.proxy import proxy_to
from support.reports import failed, measured, report
from ulpwatch_service.errors import Refusal
from ulpwatch_service.queue.http_queue import HttpQueue
from ulpwatch_service.queue.interface import Claimant, Progress, QueueUnavailable
from ulpwatch_service.queue.messages import LEASE_HEADER

pytestmark = pytest.mark.only_on("sqlite")


def connect(site, url):
    return HttpQueue(url, site.token("worker", "demo")["token"])


def claim(queue):
    return queue.claim(Claimant("one", "default", 1), lambda: "base")


def noise(size):
    """Text that gzip shrinks to no less than that many bytes."""
    return random.Random(size).randbytes(size).hex()


def test_a_proxy_may_rewrite_the_content_type(site):
    id = site.post("main")
    with proxy_to(site.url, content_type="Application/JSON; charset=utf-8") as proxy:
        queue = connect(site, proxy.url)
        queue.finish(claim(queue), report())
    assert site.run(id)["verdict"] == "pass"


@pytest.mark.parametrize("answer", [(200, b"<p>Log in"), (200, b"{}"), (403, b'{"error": "No"}')])
def test_a_proxys_own_answer_is_an_outage(site, answer):
    site.post("main")
    with proxy_to(site.url) as proxy:
        queue, proxy.answers = connect(site, proxy.url), [answer, None, answer, None, answer]
        for _ in ("poll", "claim"):
            with pytest.raises(QueueUnavailable, match="does not answer as ulpwatch does"):
                claim(queue)
        lease = claim(queue)
        with pytest.raises(QueueUnavailable, match="does not answer as ulpwatch does"):
            queue.finish(lease, report())


@pytest.mark.parametrize("limit", [2**20, 10_000])
def test_no_call_is_too_large_for_a_proxy(site, limit):
    site.judge(report())
    id, text = site.post(site.repo.commit()), noise(limit + 1)
    with proxy_to(site.url, limit) as proxy:
        lease = claim(queue := connect(site, proxy.url))
        queue.log(lease, text)
        queue.heartbeat(lease, Progress("Checking", failures=(failed(traceback=text).measurement,)))
        assert (site.log(id), len(site.run(id)["jobs"][0]["early_failures"])) == (text, 1)
        queue.finish(lease, report(measured(traceback=text)))
    assert site.run(id)["verdict"] == "pass"


def test_an_upload_goes_on_where_it_was_cut_off_unless_its_body_has_changed(site):
    id, text = site.post("main"), noise(200_000)
    with proxy_to(site.url, 20_000) as proxy:
        lease = claim(queue := connect(site, proxy.url))
        for attempt in (text[::-1], text):
            proxy.answers = [None] * 10 + [(502, b"")]
            with pytest.raises(QueueUnavailable):
                queue.log(lease, attempt)
        proxy.passed = 0
        queue.log(lease, text)
    assert site.log(id) == text
    assert proxy.passed < 100_000


def test_a_proxy_that_takes_nothing_is_named(site):
    site.post("main")
    with proxy_to(site.url, 200) as proxy:
        lease = claim(queue := connect(site, proxy.url))
        with pytest.raises(Refusal, match="or its proxy takes"):
            queue.log(lease, noise(5000))


def test_a_body_that_unpacks_to_a_thousand_times_its_size_is_refused_unread(site):
    site.post("main")
    token, bomb = site.token("worker", "demo")["token"], gzip.compress(bytes(2**26))
    lease = claim(queue := HttpQueue(site.url, token))

    def send(content, lease=lease, **piece):
        response = site.http.post(
            f"/api/v1/leases/{lease.job_id}/finish/report",
            content=content,
            params={"digest": "a", "size": len(content), "offset": 0} | piece,
            headers={"Authorization": f"Bearer {token}", LEASE_HEADER: lease.token},
        )
        return response.json()["detail"]

    assert "no longer this worker's" in send(bomb, replace(lease, token="guess"))
    tracemalloc.start()
    detail, peak = send(bomb), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "unpacks to more than" in detail
    assert peak < 2**24
    assert "not gzip" in send(b"{}")
    assert "cut short" in send(gzip.compress(b"{}")[:-4])
    assert "over 1024 MiB" in send(b"x", size=2**40)
    assert "does not lie within" in send(b"x", offset=-1)
    queue.finish(lease, report(measured(traceback="alike " * 100_000)))
