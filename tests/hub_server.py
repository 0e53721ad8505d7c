"""As much of the Hugging Face hub as its real client needs, on loopback. It has no Xet."""

import base64
import hashlib
import json
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

TOKEN, ACCOUNT = "hf_dummy", "me"
_REPO = r"(\w+/[\w.-]+?)"


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)  # sha: {name: content}
    head: str | None = None

    @property
    def files(self):
        return self.commits.get(self.head, {})

    def commit(self, changes):
        files = self.files | changes
        self.head = hashlib.sha1(repr((self.head, files)).encode()).hexdigest()
        self.commits[self.head] = files


class Hub(ThreadingHTTPServer):
    """Attributes:
    fault: "down" answers nothing; "cut" and "garbled" spoil downloads of weights; bytes are
        a proxy's answer to every request.
    before_commit: called as a commit arrives.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.downloads = {}, {}, []
        self.fault, self.before_commit = None, lambda: None


class Refusal(Exception):
    """A status, and the hub's code for it."""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self):
        if self.server.fault == "down":
            return
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if isinstance(self.server.fault, bytes):
            return self.send(self.server.fault)
        self.known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        routes = {
            "/api/whoami-v2": lambda: self.send({"name": ACCOUNT}),
            "/api/repos/create": self.create,
            "/api/validate-yaml": lambda: self.send({}),
            f"/api/models/{_REPO}/preupload/main": self.preupload,
            f"/api/models/{_REPO}/commit/main": self.commit,
            f"/api/models/{_REPO}/tree/([^/]+)": self.tree,
            f"/api/models/{_REPO}(?:/revision/(.+))?": self.info,
            f"/{_REPO}.git/info/lfs/objects/batch": self.batch,
            f"/{_REPO}/resolve/([^/]+)/(.+)": self.resolve,
            r"/blobs/(\w+)": self.store,
        }
        try:
            if not self.known and (self.command == "POST" or "whoami" in self.path):
                raise Refusal(401, "")
            for pattern, route in routes.items():
                if match := re.fullmatch(pattern, unquote(urlsplit(self.path).path)):
                    return route(*match.groups())
            raise Refusal(404, "")
        except Refusal as refusal:
            self.send({"error": "refused"}, refusal.args[0], {"X-Error-Code": refusal.args[1]})

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def send(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def find(self, name, revision=None):
        repo = self.server.repos.get(name)
        if repo is None or (repo.private and not self.known):
            raise Refusal(404 if self.known else 401, "RepoNotFound")
        sha = repo.head if revision in (None, "main") else revision
        if sha not in repo.commits:
            raise Refusal(404, "RevisionNotFound")
        return repo, sha, repo.commits[sha]

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        if name in self.server.repos:
            return self.send({"url": f"{self.server.url}/{name}"}, 409)
        self.server.repos[name] = Repo(asked.get("private") or asked.get("visibility") == "private")
        self.server.repos[name].commit({".gitattributes": b"*.h5 filter=lfs\n"})
        self.send({"url": f"{self.server.url}/{name}"})

    def info(self, name, revision):
        repo, sha, files = self.find(name, revision)
        siblings = [{"rfilename": path, "size": len(data)} for path, data in files.items()]
        self.send({"id": name, "sha": sha, "private": repo.private, "siblings": siblings})

    def tree(self, name, revision):
        files = self.find(name, revision)[2].items()
        self.send([{"type": "file", "path": p, "size": len(d), "oid": _oid(d)} for p, d in files])

    def preupload(self, name):
        modes = [
            {"uploadMode": "lfs" if file["path"].endswith(".h5") else "regular"}
            | {"path": file["path"], "shouldIgnore": False}
            for file in json.loads(self.body)["files"]
        ]
        self.send({"files": modes})

    def batch(self, name):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}
        self.send({"objects": objects})

    def store(self, oid):
        self.server.blobs[oid] = self.body
        self.send({})

    def commit(self, name):
        self.server.before_commit()
        repo = self.find(name)[0]
        header, *files = (json.loads(line)["value"] for line in self.body.splitlines())
        if header.get("parentCommit", repo.head) != repo.head:
            raise Refusal(412, "")
        blobs = self.server.blobs
        repo.commit(
            {f["path"]: blobs.get(f.get("oid")) or base64.b64decode(f["content"]) for f in files}
        )
        url = f"{self.server.url}/{name}/commit/{repo.head}"
        self.send({"commitUrl": url, "commitOid": repo.head})

    def resolve(self, name, revision, path):
        _, sha, files = self.find(name, revision)
        content = files[path]
        headers = {"ETag": _oid(content), "X-Repo-Commit": sha, "Content-Length": len(content)}
        if self.command == "GET":
            self.server.downloads.append(path)
            if path.endswith(".h5"):
                content = {"cut": content[:99], "garbled": content[::-1]}.get(
                    self.server.fault, content
                )
        self.send(content, headers=headers)


def _oid(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """A running hub. This process and its children use it, with a scratch cache and its token."""
    server, home = Hub(), tmp_path_factory.mktemp("hf")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    shared = {
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
    }
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    fixed = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template}
    for name, value in (shared | fixed).items():
        monkeypatch.setattr(constants, name, value)
    variables = {"HF_ENDPOINT": server.url, "HF_HOME": home, "HF_TOKEN": TOKEN, "no_proxy": "*"}
    for name, value in (shared | variables).items():
        monkeypatch.setenv(name, str(value))

    def only_the_hub(host, port, *args, look_up=socket.getaddrinfo, **kwargs):
        assert (host, port) == server.server_address
        return look_up(host, port, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_hub)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's retries
    yield server
    server.shutdown()
    server.server_close()
