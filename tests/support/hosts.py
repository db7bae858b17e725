"""A server on loopback that stands in for the datasets' hosts."""

import hashlib
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.downloads import Download


class Host(HTTPServer):
    """It honours ranges and tags its files, until a test sets one of these."""

    # How many bytes of a body it sends before it hangs up.
    cut = None
    # From the offset that was asked for to the one it answers from; None ignores the range.
    offset = staticmethod(lambda asked: asked)
    tags = True
    lengths = True
    # A status, a content type and a body, sent in place of any file.
    page = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.asked = {}, []

    def offer(self, name, content, **published):
        self.files[name] = content
        return Download(name, (f"{self.url}/{name}",), **published)

    def entry(self, dataset, files):
        downloads = tuple(self.offer(name, content) for name, content in files.items())
        return replace(DATASETS[dataset], downloads=downloads)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host, asked = self.server, int(self.headers.get("Range", "bytes=0-")[6:-1])
        host.asked.append(asked)
        content = host.files.get(self.path[1:])
        if host.page or content is None:
            status, kind, body = host.page or (404, "text/html", b"<html>Not found")
            self.answer(status, body, {"Content-Type": kind})
            return
        # It ignores If-Range, as some hosts do.
        headers = {"ETag": f'"{hashlib.md5(content).hexdigest()}"'} if host.tags else {}
        start, size = host.offset(asked) if asked else None, len(content)
        if start is None:
            self.answer(200, content, headers)
        elif start >= size:
            self.answer(416, b"", {"Content-Range": f"bytes */{size}"})
        else:
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
            self.answer(206, content[start:], headers)

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if self.server.lengths:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):  # the client may have seen enough
            self.wfile.write(body[: self.server.cut])


@contextmanager
def hosting():
    with Host() as host:
        threading.Thread(target=host.serve_forever, args=[0.01]).start()
        try:
            yield host
        finally:
            host.shutdown()
