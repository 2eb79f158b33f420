"""What a mirror asks of an object store, as a small S3 server on loopback hears it."""

import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from folders import add_trials
from sweeps.storage import mirror
from sweeps.storage.store import Store


class S3(BaseHTTPRequestHandler):
    """It notes writes and deletions, and otherwise seems empty."""

    protocol_version = "HTTP/1.1"
    changes = defaultdict(list)  # times, by key

    def answer(self, code, body=b""):
        self.send_response(code)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.answer(404)

    def do_GET(self):
        listing = "list-type" in dict(parse_qsl(urlsplit(self.path).query))
        self.answer(*((200, b"<ListBucketResult/>") if listing else (404,)))

    def do_PUT(self):
        if length := self.headers["Content-Length"]:
            self.rfile.read(int(length))
        else:  # in chunks, of which the last is empty
            while size := int(self.rfile.readline(), 16):
                self.rfile.read(size + 2)
            self.rfile.readline()
        self.changes[unquote(self.path)].append(time.monotonic())
        self.answer(200)

    def do_DELETE(self):
        self.changes[unquote(self.path)].append(time.monotonic())
        self.answer(204)

    def log_message(self, *_):
        pass


@pytest.fixture
def url(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    S3.changes.clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), S3) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"s3://lab/out?scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{server.server_port}"
        server.shutdown()


def test_no_folder_marker_is_written_and_no_object_twice_in_a_second(tmp_path, url):
    with Store.open(tmp_path / "out") as store:
        add_trials(store, [0])
        with store.commit():
            store.set_checkpoint("running", 1, b"first")
        with mirror.Mirror(url, store, print).following(), store.commit():
            store.set_checkpoint("running", 2, b"second")
    assert not [key for key in S3.changes if key.endswith("/")]
    assert sum(len(times) == 2 for key, times in S3.changes.items() if "/running-" in key) == 1
    assert min(b - a for times in S3.changes.values() for a, b in pairwise(times)) >= 1


def test_copies_come_less_often_as_a_run_grows_old():
    assert [mirror.wait_after(seconds) for seconds in (0, 100, 10**6)] == [2, 20, 60]
