"""An HTTP server on loopback that gives the answers it is told to, and keeps what it was sent."""

import json
import threading
from contextlib import contextmanager
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def answering(*answers):
    """Each answer is a status, a body and perhaps headers. The last one repeats."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text, *headers = answers[min(len(server.received), len(answers) - 1)]
            is_json = body and self.headers.get("Content-Type", "").startswith("application/json")
            server.received.append(json.loads(body, parse_float=Decimal) if is_json else body or None)
            server.requests.append((self.path, self.headers))
            server.keys.append(self.headers["Idempotency-Key"])
            self.send_response(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with serving(Handler) as server:
        server.received, server.keys, server.requests = [], [], []
        yield server


@contextmanager
def versioned_bucket(*keys):
    """Answers as S3 does where SeaweedFS does not. An object holds its key. `received` has each request."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.received.append((self.path, self.headers))
            facts = "<Size>1</Size><LastModified>2030-01-31T08:00:00.000Z</LastModified><ETag>e</ETag>"
            listing = "".join(f"<Contents><Key>{key}</Key>{facts}</Contents>" for key in keys)
            key = self.path.partition("?")[0][1:].partition("/")[2]
            body = "" if self.command == "PUT" else key or f"<Result>{listing}</Result>"
            self.send_response(200)
            self.send_header("x-amz-version-id", "v1")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        do_PUT = do_GET

    with serving(Handler) as server:
        server.received = []
        yield server
