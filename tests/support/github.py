"""A stand-in for GitHub Enterprise Server. It refuses what GitHub documents refusing."""

import base64
import json
import os
import re
import secrets
import subprocess
import threading
import time
from collections import deque
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qs, urlencode

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

REPO, REPO_ID, APP_ID, INSTALLATION = "octo/kernels", 2**32, 2**33, 2**34
TOKEN, SECRET = "ghp_planted-token", "planted-webhook-secret"
CONCLUSIONS = {
    "action_required",
    "cancelled",
    "failure",
    "neutral",
    "success",
    "skipped",
    "timed_out",
}


@cache
def key():
    return rsa.generate_private_key(65537, 2048)


def pem():
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return (
        key().private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()
    )


class Refused(Exception):
    def __init__(self, status, message, **headers):
        self.answer = (
            status,
            {"message": message},
            {k.replace("_", "-"): v for k, v in headers.items()},
        )


def need(condition, message, status=422):
    if not condition:
        raise Refused(status, message)


class Hub:
    """Attributes:
    faults: Answers to give to the next writes. Status 0 carries one out and loses its answer.
    refused: What it turned down of its own accord, which a test expects to be empty.
    repo: The private repository that it serves to git.
    name: What that is called now. GitHub would redirect from the old one, but need not for ever.
    lfs_files: The contents of its files of Git LFS, by their hashes.
    pulls: Its pull requests, by number.
    activity: Its log of pushes, oldest first, or None if it is too old to keep one.
    """

    def __init__(self):
        self.checks, self.statuses, self.comments, self.history = {}, [], {}, []
        self.faults, self.refused, self.writes = deque(), [], []
        self.permissions, self.tokens, self.ids = (
            {"maintainer": "write", "reader": "read"},
            {TOKEN},
            count(2**35),
        )
        self.url, self.repo, self.clock, self.manifest = "", None, time.monotonic, None
        self.name, self.pulls, self.activity = REPO, {}, []
        self.lfs_files = {}

    def check_of(self, sha):
        return [check for check in self.checks.values() if check["head_sha"] == sha][-1]

    def comment_on(self, number):
        [comment] = [
            c for c in self.comments.values() if c["number"] == number and c["user"]["id"] == 1
        ]
        return comment["body"]

    def add_comment(self, number, body, user=2, app=None):
        id = next(self.ids)
        by = {"user": {"id": user}, "performed_via_github_app": app}
        at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        page = f"{self.url}/{self.name}/pull/{number}#issuecomment-{id}"
        when = {"created_at": at, "updated_at": at, "html_url": page}
        self.comments[id] = {"id": id, "number": number, "body": body, **by, **when}
        return self.comments[id]

    def api(self, method, path, query, token, body):
        if match := re.fullmatch(r"/app-manifests/(\w+)/conversions", path):
            need(match[1] == "onetimecode" and self.manifest, "Not Found", 404)
            self.manifest = None
            return {
                "id": APP_ID,
                "pem": pem(),
                "webhook_secret": SECRET,
                "html_url": f"{self.url}/apps/u",
            }
        if path in (
            f"/repos/{REPO}/installation",
            f"/repos/{self.name}/installation",
            f"/app/installations/{INSTALLATION}/access_tokens",
        ):
            claims = jwt.decode(token, key().public_key(), ["RS256"], issuer=str(APP_ID))
            need(claims["exp"] <= time.time() + 600, "The JWT lasts too long", 401)
            if method == "GET":
                return {"id": INSTALLATION}
            narrowed = (
                {"repositories": [self.name.partition("/")[2]]},
                {"repository_ids": [REPO_ID]},
            )
            need(body in narrowed, "The token is not narrowed to this repository")
            self.tokens.add(minted := f"ghs_planted{secrets.token_hex(40)}")
            return {"token": minted}
        need(token in self.tokens, "Bad credentials", 401)
        if path == "/user":
            need(token == TOKEN, "Resource not accessible by integration", 403)
            return {"id": 1}
        if path in (f"/repos/{self.name}", f"/repositories/{REPO_ID}"):
            return {"id": REPO_ID, "full_name": self.name}
        need(path.startswith(f"/repos/{self.name}/"), "Not Found", 404)
        kind, *rest = path.removeprefix(f"/repos/{self.name}/").split("/")
        if method == "GET":
            return self._read(kind, rest, query)
        self.writes.append(now := self.clock())
        for most, seconds in ((80, 60), (500, 3600)):
            need(
                sum(now - at < seconds for at in self.writes) <= most, "A secondary rate limit", 403
            )
        return {"check-runs": self._check, "statuses": self._status, "issues": self._comment}[kind](
            rest, body, token
        )

    def _read(self, kind, rest, query):
        if kind == "collaborators":
            need(rest[0] in self.permissions, "Not Found", 404)
            return {"permission": self.permissions[rest[0]]}
        if kind == "pulls" and rest:
            need(int(rest[0]) in self.pulls, "Not Found", 404)
            return self.pulls[int(rest[0])]
        size, start = min(int(query["per_page"][0]), 100), int(query.get("after", [0])[0])
        if kind == "activity":
            need(self.activity is not None, "Not Found", 404)
            found = self.activity[::-1]
        elif rest == ["comments"]:
            since = query["since"][0]
            found = [c for c in self.comments.values() if c["updated_at"] >= since]
        elif kind == "pulls":
            found = [pull for pull in self.pulls.values() if pull["state"] == "open"]
        else:
            found = [c for c in self.comments.values() if c["number"] == int(rest[0])]
        following = urlencode(query | {"after": start + size}, doseq=True)
        link = f'<{self.url}/next?{following}>; rel="next"'
        return found[start : start + size], {"Link": link} if len(found) > start + size else {}

    def _check(self, rest, body, token):
        need(token != TOKEN, "You must authenticate via a GitHub App", 403)
        need(len(body["output"]["summary"].encode()) <= 65535, "The summary is too long")
        need(
            (body["status"] == "completed") == (body.get("conclusion") in CONCLUSIONS),
            "Bad conclusion",
        )
        if rest:
            need((id := int(rest[0])) in self.checks, "Not Found", 404)
            need(
                self.checks[id]["status"] != "completed" or "conclusion" in body, "It is completed"
            )
        else:
            need(body["name"] and re.fullmatch("[0-9a-f]{40}", body["head_sha"]), "No commit found")
            id = next(self.ids)
            self.checks[id] = {"id": id}
        self.checks[id] |= body
        self.history.append(body.get("conclusion", body["status"]))
        return self.checks[id]

    def _status(self, rest, body, token):
        need(body["state"] in ("error", "failure", "pending", "success"), "Bad state")
        need(
            len(body["description"]) <= 140 and max(map(ord, body["description"])) < 0x10000,
            "Bad description",
        )
        self.statuses.append(body | {"sha": rest[0]})
        return {}

    def _comment(self, rest, body, token):
        need(len(body["body"]) <= 65536, "The body is too long")
        if rest[0] != "comments":
            return self.add_comment(
                int(rest[0]), body["body"], 1, None if token == TOKEN else {"id": APP_ID}
            )
        need((id := int(rest[1])) in self.comments, "Not Found", 404)
        self.comments[id] |= body
        return self.comments[id]


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        hub, (path, _, query) = self.server.hub, self.path.partition("?")
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        token = self.headers.get("authorization", "").partition(" ")[2]
        if path.startswith("/storage/lfs/"):
            return self._lfs_file(hub, path.rpartition("/")[2])
        if path.startswith(f"/{hub.name}.git/"):
            return self._git(hub, path.removeprefix(f"/{hub.name}.git"), query, token, raw)
        if path.endswith("/settings/apps/new"):
            hub.manifest = json.loads(parse_qs(raw.decode())["manifest"][0])
            return self._send(
                302, b"", {"Location": f"{hub.manifest['redirect_url']}?code=onetimecode&{query}"}
            )
        writing = self.command != "GET" and "/repos/" in path
        fault = hub.faults.popleft().answer if writing and hub.faults else None
        try:
            if not fault or not fault[0]:
                body = json.loads(raw) if raw else None
                done = hub.api(
                    self.command, path.removeprefix("/api/v3"), parse_qs(query), token, body
                )
                fault = (
                    (502, *fault[1:])
                    if fault
                    else (200, *(done if type(done) is tuple else (done, {})))
                )
        except Refused as refusal:
            fault = refusal.answer
            hub.refused += [fault] if fault[0] != 404 else []
        return self._send(fault[0], json.dumps(fault[1]).encode(), fault[2])

    do_GET = do_POST = do_PATCH = answer

    def _git(self, hub, path, query, token, raw):
        if base64.b64decode(token).decode().partition(":")[2] not in hub.tokens:
            return self._send(401, b"", {"WWW-Authenticate": "Basic"})
        if path == "/info/lfs/objects/batch":
            header = {"Authorization": "RemoteAuth signed"}
            for one in (objects := json.loads(raw)["objects"]):
                href = f"{hub.url}/storage/lfs/{one['oid']}"
                one["actions"] = {"download": {"href": href, "header": header}}
            answer = json.dumps({"objects": objects}).encode()
            return self._send(200, answer, {"Content-Type": "application/vnd.git-lfs+json"})
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(hub.repo.path / ".git"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("git-protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("content-encoding", ""),
            "CONTENT_TYPE": self.headers.get("content-type", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
        }
        output = subprocess.run(
            ["git", "http-backend"], input=raw, env=env, stdout=subprocess.PIPE
        ).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        return self._send(
            200, body, dict(line.split(": ", 1) for line in head.decode().splitlines())
        )

    def _lfs_file(self, hub, oid):
        """As an Enterprise Server does, it refuses a second header beside the one that it gave."""
        if self.headers.get_all("authorization") != ["RemoteAuth signed"]:
            return self._send(400, b"", {})
        return self._send(200, hub.lfs_files[oid], {})

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def running_github():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hub = hub = Hub()
        hub.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield hub
        finally:
            server.shutdown()
            thread.join()
    assert hub.refused == []
