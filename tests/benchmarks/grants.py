"""What 1,000 grants cost a start and a search: `python -m tests.benchmarks.grants`.

The callers take turns, request by request, at one engine in memory. Kafka would add the same time to each.
A missed target is only reported.
"""

import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from streams.api.auth.access import Access
from tests.benchmarks.measuring import machine, verdict
from tests.support.access import ADMIN, BASIC, bearing, make_token, write_access
from tests.support.api import Caller, MemoryServer
from tests.support.flows import HELLO, named

GRANTS, NAMESPACES, EXECUTIONS, TURNS = 1000, 20, 400, 300
RATIO_MAX = 1.1
PLAIN = "p" * 16


def callers(server, stack):
    """The first has no access file. The others see the same executions on a server with one."""
    names = [f"company.team{number}" for number in range(GRANTS - 1)]
    grants = [{"namespace": each, "users": [each], "tokens": ["all"]} for each in names]
    grants.append({"namespace": "company", "tokens": ["one"]})
    file = write_access(
        server.directory / "access.yaml", [{"role": "operator", "tenant": "main", **each} for each in grants]
    )
    url, plain = (
        server.add_api(Access(basic=BASIC, file=file)),
        server.add_api(Access(tokens=[f"ci:main:write:{PLAIN}"])),
    )
    admin = stack.enter_context(Caller(url, "main", auth=ADMIN))
    admin.deploy(*(named("flow", HELLO, each) for each in names[:NAMESPACES]))
    for number in range(EXECUTIONS):
        admin.start(namespace=names[number % NAMESPACES])
    admin.search("state=SUCCESS", total=EXECUTIONS)
    made = {
        "no grants": bearing(plain, "main", PLAIN),
        "a role on the tenant": bearing(url, "main", make_token(admin, "operator")),
        "one of the grants": bearing(url, "main", make_token(admin, "viewer", "none", "one")),
        "all of the grants": bearing(url, "main", make_token(admin, "viewer", "none", "all")),
    }
    return {name: stack.enter_context(each) for name, each in made.items()}


def compare(route, clients):
    seconds = {name: [] for name in clients}
    for turn in range(TURNS):
        names = list(clients)
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            began = time.perf_counter()
            clients[name].ok(route)
            seconds[name].append(time.perf_counter() - began)
    (_, plain), *others = ((name, median(each)) for name, each in seconds.items())
    print(f"{route}: {plain * 1000:.1f} ms with no grants")
    for name, took in others:
        print(f"  with {name}: {took / plain:.2f} times as long, {verdict(took / plain <= RATIO_MAX)}")


if __name__ == "__main__":
    print(machine())
    with TemporaryDirectory() as folder, MemoryServer(Path(folder)) as server, ExitStack() as stack:
        clients = callers(server, stack)
        for route in ("GET /executions/search", "POST /executions/company.team0/flow"):
            compare(route, clients)
