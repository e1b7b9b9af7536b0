from contextlib import closing
from http.client import HTTPConnection

from support.reports import measured, report


def test_200_readers_at_once_all_get_their_page(site):
    id = site.judge(report(measured()))["id"]
    readers = [HTTPConnection(site.url.removeprefix("http://"), timeout=25) for _ in range(200)]
    for reader, path in zip(readers, [f"/runs/{id}", f"/api/v1/runs/{id}"] * 100, strict=True):
        reader.request("GET", path, headers=dict(site.http.headers))
    for reader in readers:
        with closing(reader):
            assert reader.getresponse().status == 200
