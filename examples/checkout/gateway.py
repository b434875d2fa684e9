"""python gateway.py: makes the example's topics, and plays a payment gateway that declines over 1,000."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka.admin import AdminClient, NewTopic

KAFKA, PORT = "127.0.0.1:9092", 9000
TOPICS = "orders", "payments", "outcomes"
AMOUNT_MAX = 1000


class Gateway(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.booked: dict[str, tuple[str, str]] = {}  # By idempotency key, so a repeat books nothing more.


class Handler(BaseHTTPRequestHandler):
    server: Gateway

    def do_POST(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if is_accepted := order["amount"] <= AMOUNT_MAX:
            self.server.booked[self.headers["Idempotency-Key"]] = self.path, order["orderId"]
        self.send_response(200 if is_accepted else 402)
        self.send_header("Content-Length", "0")
        self.end_headers()


if __name__ == "__main__":
    admin = AdminClient({"bootstrap.servers": KAFKA})
    for topic in set(TOPICS) - admin.list_topics(timeout=60).topics.keys():
        admin.create_topics([NewTopic(topic, num_partitions=2)])[topic].result()
    with Gateway(PORT) as gateway, suppress(KeyboardInterrupt):
        print(f"The topics exist, and the gateway listens on port {PORT}", flush=True)
        gateway.serve_forever()
