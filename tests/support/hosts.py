"""A server on loopback that stands in for the datasets' hosts, and for the model hub."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.downloads import Download

COMMIT = "c0ffee" * 6 + "0123"
_LISTING = re.compile(r"api/datasets/([^/]+/[^/]+)/revision/(\w+)")
_RESOLVE = re.compile(r"datasets/([^/]+/[^/]+)/resolve/(\w+)/(.+)")


class Host(ThreadingHTTPServer):
    """It honours ranges, until a test sets one of these."""

    # It hangs up at this offset in a file, so that a client gets no further however it tries.
    cut = None
    # From the offset that was asked for to the one it answers from; None ignores the range.
    offset = staticmethod(lambda asked: asked)
    lengths = True
    # A status, a content type and a body, sent in place of any answer.
    page = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # `asked` has the offset of each request for a file's bytes.
        self.files, self.asked = {}, []
        # Offsets at which it hangs up once each, in turn.
        self.cuts = []
        # Each repository's commit and files, and the Authorization header of each request.
        self.repositories, self.tokens = {}, set()
        # As on the hub, a repository's large files may be on another host.
        self.storage = self

    def offer(self, name, content, **published):
        self.files[name] = content
        return Download(name, (f"{self.url}/{name}",), **published)

    def entry(self, dataset, files):
        """The dataset, with no mirrors, and this as its original host."""
        downloads = tuple(self.offer(name, content) for name, content in files.items())
        return replace(DATASETS[dataset], mirrors=(), downloads=downloads)

    def publish(self, mirror, files, commit=COMMIT):
        """Give a mirror's repository these files, at its pinned revision if it has one."""
        stored = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
        self.storage.files |= {stored[path]: content for path, content in files.items()}
        commit = commit if mirror.revision == "main" else mirror.revision
        self.repositories[mirror.repository] = (commit, stored)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host, path = self.server, unquote(urlsplit(self.path).path[1:])
        host.tokens.add(self.headers.get("Authorization"))
        route = _LISTING.fullmatch(path) or _RESOLVE.fullmatch(path)
        if not route and not path.startswith("api/"):
            host.asked.append(asked := int(self.headers.get("Range", "bytes=0-")[6:-1]))
        if host.page:
            status, kind, body = host.page
            self.answer(status, body, {"Content-Type": kind})
        elif route:
            self.hub(*route.groups())
        elif path in host.files:
            self.file(host.files[path], asked)
        else:
            self.answer(404, b"<html>Not found", {"Content-Type": "text/html"})

    do_HEAD = do_GET  # noqa: N815

    def hub(self, repository, revision, path=None):
        commit, stored = self.server.repositories.get(repository, (None, None))
        if commit is None:
            self.answer(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif revision not in ("main", commit):
            self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif path is None:
            siblings = [{"rfilename": name} for name in ("README.md", *stored)]
            listing = {"id": repository, "sha": commit, "siblings": siblings}
            self.answer(200, json.dumps(listing).encode(), {"Content-Type": "application/json"})
        elif path not in stored:
            self.answer(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        else:
            storage, sha256 = self.server.storage, stored[path]
            headers = {
                "Location": f"{storage.url}/{sha256}",
                "X-Repo-Commit": commit,
                "X-Linked-Etag": f'"{sha256}"',
                "X-Linked-Size": len(storage.files[sha256]),
            }
            self.answer(302, b"", headers)

    def file(self, content, asked):
        host, size = self.server, len(content)
        start = host.offset(asked) if asked else None
        if start is not None and start >= size:
            self.answer(416, b"", {"Content-Range": f"bytes */{size}"})
            return
        cut = host.cuts.pop(0) if host.cuts else host.cut
        sent = None if cut is None else max(cut - (start or 0), 0)
        if start is None:
            self.answer(200, content, {}, sent)
        else:
            headers = {"Content-Range": f"bytes {start}-{size - 1}/{size}"}
            self.answer(206, memoryview(content)[start:], headers, sent)

    def answer(self, status, body, headers, sent=None):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if self.server.lengths:
            self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):  # the client may have seen enough
                self.wfile.write(body[:sent])

    def log_message(self, *_):
        pass


@contextmanager
def hosting():
    with Host() as host:
        threading.Thread(target=host.serve_forever, args=[0.01]).start()
        try:
            yield host
        finally:
            host.shutdown()
