"""The pipeline of `examples/checkout`, with early, late and repeated payments, and repeated orders."""

import json
import threading
import time
from contextlib import contextmanager
from itertools import count
from random import Random

import yaml

from examples.checkout.gateway import AMOUNT_MAX, TOPICS, Gateway, Handler
from tests.support.shared import CHECKOUT
from tests.support.user_topics import committed, create_topics
from tests.system.chaos.order_checker import kept_payments

EXAMPLE = CHECKOUT / "examples/checkout/order.yaml"
SHORT_SECONDS = 2
_SHORT = {"payWithin": f"PT{SHORT_SECONDS}S"}
# By kind, what its order says and the outcomes that it may have. One of each kind is always under way.
KINDS = {
    "early": ({}, {"paid"}),
    "prompt": ({}, {"paid"}),
    "close": (_SHORT, {"paid", "refunded"}),
    "late": (_SHORT, {"refunded"}),
    "declined": ({"amount": AMOUNT_MAX + 1}, {"declined"}),
}
PAUSE_SECONDS = 1  # Between an order's records.


class Orders:
    def __init__(self, site, gateway, seed):
        self._site, self._gateway, self._chance = site, gateway, Random(f"orders {seed}")
        self._numbers = count()
        self._under_way = {}

    def flows(self):
        site, text = self._site, EXAMPLE.read_text()
        flow = yaml.safe_load(text.replace("topic: ", f"topic: {site.prefix}user."))
        flow["variables"] = {
            "kafka": site.address,
            "gateway": f"http://127.0.0.1:{self._gateway.server_port}",
        }
        return {flow.pop("id"): yaml.safe_dump(flow | {"namespace": "test"})}

    def offer(self):
        """Takes each order a step further, and begins another for each that is done."""
        self.go_on()
        for kind in KINDS.keys() - self._under_way.keys():
            self._under_way[kind] = self._life(kind, f"{kind}{next(self._numbers)}")

    def go_on(self):
        self._under_way = {kind: life for kind, life in self._under_way.items() if next(life, False) is None}

    @property
    def are_done(self):
        return not self._under_way

    def place(self, name, allowed, **fields):
        self._site.terms.orders[name] = allowed
        self._site.send("user.orders", name, {"orderId": name, "amount": 10} | fields)

    def pay(self, name):
        self._site.terms.payments.add(name)
        self._site.send("user.payments", name, {"orderId": name, "paymentId": f"for {name}"})

    def has_ended(self, name):
        seen = self._site.seen
        return name in seen.orders and all(map(seen.is_over, seen.orders[name]))

    def await_kept(self, names):
        self._site.await_rows("the payments", lambda rows: kept_payments(rows).keys() >= set(names))

    def await_rest(self):
        """Waits until the payments that were too late have reached their mailboxes."""
        self.await_kept(
            self._site.terms.payments & {name for path, name in self._booked if path == "/refunds"}
        )

    def read_ledgers(self):
        site = self._site
        outcomes = [
            json.loads(each.value()) for each in committed(site.address, f"{site.prefix}user.outcomes")
        ]
        site.terms.outcomes = [(each["orderId"], each["outcome"]) for each in outcomes]
        site.terms.bookings = self._booked

    @property
    def _booked(self):
        return list(self._gateway.booked.values())

    def _life(self, kind, name):
        """It yields wherever it has to wait."""
        fields, allowed = KINDS[kind]
        if kind == "early":
            self.pay(name)
            yield from _pause(PAUSE_SECONDS)
        for _ in range(2):
            self.place(name, allowed, **fields)
        if kind in ("prompt", "close"):
            yield from _until(lambda: ("/charges", name) in self._booked or self.has_ended(name))
            yield from _pause(self._chance.uniform(0.5, 1.25) * SHORT_SECONDS)
            self.pay(name)
            self.pay(name)
        yield from _until(lambda: self.has_ended(name))
        self.place(name, allowed, **fields)
        for _ in range(0 if kind == "declined" else 2):
            self.pay(name)
        yield from _pause(PAUSE_SECONDS)


class _QuietHandler(Handler):
    def log_message(self, *_):
        pass


@contextmanager
def serve_orders(site, seed=0, **topic_options):
    create_topics(
        site.address, [f"{site.prefix}user.{each}" for each in TOPICS], site.partitions, **topic_options
    )
    with Gateway(0) as gateway:
        gateway.RequestHandlerClass = _QuietHandler
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        try:
            yield Orders(site, gateway, seed)
        finally:
            gateway.shutdown()


def config_options(site, directory):
    (file := directory / "config.yaml").write_text(f"writableTopics: {{main: [{site.prefix}user.outcomes]}}")
    return "--config", file


def _until(condition):
    while not condition():
        yield


def _pause(seconds):
    end = time.monotonic() + seconds
    return _until(lambda: time.monotonic() >= end)
