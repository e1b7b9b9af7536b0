"""A client for a test's own server."""

import time

import httpx


def wait_for(condition, seconds=120):
    """Returns the condition's first true value.

    It asks less and less often, as a server's answers take time from the job that is waited for.
    """
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, f"still waiting after {seconds} s"
        time.sleep(min(0.05 + waited / 10, 0.5))
    return value


class Api:
    def __init__(self, url, token):
        self.url = url
        headers = {"Authorization": f"Bearer {token}"}
        # It speaks plain HTTP, and reading the certificates would take longer than most tests.
        options = {"trust_env": False, "verify": False, "timeout": 60}
        self.http = httpx.Client(base_url=url, headers=headers, **options)

    def get(self, path, **query):
        response = self.http.get(f"/api/v1{path}", params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def register(self, repo, name="demo", **fields):
        body = {"name": name, "url": str(repo.path)} | fields
        response = self.http.post("/api/v1/projects", json=body)
        assert response.status_code == 201, response.text
        return response.json()

    def post(self, commit, project="demo", **fields):
        """Returns the run's id."""
        body = {"commit": commit, **fields}
        response = self.http.post(f"/api/v1/projects/{project}/runs", json=body)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def token(self, scope, project=None, name=None):
        body = {"name": name or f"{scope} {project}", "scope": scope, "project": project}
        return self.http.post("/api/v1/tokens", json=body).raise_for_status().json()

    def run(self, id):
        return self.get(f"/runs/{id}")

    def finished(self, id):
        return wait_for(lambda: (run := self.run(id))["status"] == "finished" and run, 300)

    def results(self, id):
        return self.get(f"/runs/{id}/results")["items"]

    def log(self, id):
        return self.http.get(f"/api/v1/runs/{id}/log").text

    def regressions(self, project="demo"):
        return self.get(f"/projects/{project}/regressions")["items"]
