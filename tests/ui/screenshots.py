"""A picture of every view, light, dark and on a phone: `python -m tests.ui.screenshots FOLDER [NAME...]`.

docs/reference/ui.png is its `failed-light.png`.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from streams.api.auth.access import Access
from tests.support.api import YAML, Caller, MemoryServer
from tests.support.engine import source_of
from tests.support.flows import BY_CUSTOMER, FAILS, HELLO, IN_A_POOL, named
from tests.support.shared import CHECKOUT
from tests.ui.browser import chromium, press, tab

NIGHTLY = """
id: nightly-load
namespace: company.data
description: Loads each region's orders into the warehouse.
labels: {team: data}
concurrency: {limit: 1}
inputs:
  - {id: regions, type: MULTISELECT, values: [europe, americas, asia], defaults: [europe, americas, asia]}
  - {id: day, type: DATE, required: false, description: The day of the orders.}
  - {id: full, type: BOOL, displayName: Load everything again, defaults: false}
tasks:
  - id: extract
    type: Shell
    outputFiles: [orders.csv]
    commands: [echo Connecting to the shop, sleep 0.5, echo id > orders.csv, echo Fetched 18204 orders]
  - id: regions
    type: ForEach
    values: "{{ inputs.regions }}"
    concurrencyLimit: 2
    tasks:
      - id: transform
        type: Shell
        commands: [sleep 0.4, "echo Cleaned the orders of {{ taskrun.value }}"]
      - id: load
        type: Shell
        retry: {type: constant, interval: PT0.3S, maxAttempts: 2}
        commands:
          - sleep 0.3
          - "if [ {{ taskrun.value }} = asia ]; then echo The warehouse is read-only >&2; exit 1; fi"
errors:
  - {id: alert, type: Log, level: WARN, message: Telling the data team}
triggers:
  - {id: nightly, type: Schedule, cron: 0 3 * * *}
"""
BRANCHES = """
id: branches
namespace: company.data
tasks:
  - id: plan
    type: Dag
    tasks:
      - task: {id: fetch, type: Return, format: a}
      - {task: {id: count, type: Return, format: b}, dependsOn: [fetch]}
      - {task: {id: check, type: Return, format: c}, dependsOn: [fetch]}
  - id: fresh
    type: If
    condition: "true"
    then:
      - {id: review, type: Pause, description: Check the counts., approvals: 2, assignment: {groups: [data]}}
    else: [{id: complain, type: Log, message: stale}]
finally: [{id: tidy, type: Log, message: done}]
"""
REFUNDS = """
id: refunds-for-customers-of-the-european-marketplace
namespace: company.finance.receivables
tasks:
  - id: orders
    type: Loop
    values: [ORD-2030-000114, '{"order":"ORD-2030-000115","customer":"globex-international-holdings"}']
    concurrencyLimit: 2
    tasks: [{id: approve, type: Pause, pauseDuration: P2D, onResume: [{id: reason, type: STRING}]}]
triggers:
  - {id: if-open, type: Schedule, cron: 0 9 * * *, timezone: Europe/Paris, when: "{{ kv('open') }}"}
  - {id: rarely, type: Schedule, cron: 0 * * * *, when: "{{ trigger.date | date('yyyy') == '2100' }}"}
  - {id: from-the-shop, type: Webhook, key: k, disabled: true}
"""


def fill(api):
    """Gives each view's address, and the button to press there."""
    for name in ("hello", "loop", "retries", "approval", "orders/dispatch", "orders/pack", "orders/report"):
        api.ok("POST /flows", content=(CHECKOUT / f"examples/{name}.yaml").read_bytes(), headers=YAML)
    api.deploy(NIGHTLY.replace("limit: 1", "limit: 3").replace("0 3 *", "0 2 *"), BRANCHES)
    failed = api.run(NIGHTLY)
    for flow_id in ("hello", "loop", "retries", "hello"):
        api.start(flow_id, namespace="examples", wait=True, labels="ticket:OPS-12")
    parent = api.start("dispatch", namespace="examples.orders", wait=True)
    paused = api.reach(api.start("approval", namespace="examples")["id"], "PAUSED")
    branched = api.reach(api.start("branches", namespace="company.data")["id"], "PAUSED")
    refunds = api.ok("POST /flows", content=source_of(REFUNDS), headers=YAML)
    api.start(refunds["id"], namespace=refunds["namespace"])
    api.ok("PUT /holds/company.marketing", json={"reason": "The warehouse is being upgraded."})
    api.deploy("id: single\nconcurrency: {limit: 1}\ntasks: [{id: wait, type: Pause}]")
    *_, queued = [api.start("single") for _ in range(3)]
    api.ok("PUT /pools/warehouse", json={"limit": 2})
    api.ok("PUT /pools/mail", json={"limit": 10, "per": "PT1S"})
    api.deploy(named("pooled", IN_A_POOL), named("keyed", f"rate: {{limit: 2, per: PT1H}}{BY_CUSTOMER}"))
    for customer in ("acme", "globex", "initech", "acme"):
        api.start("pooled")
        keyed = api.start("keyed", {"customer": customer}, priority=10)

    api.ok("PUT /namespaces/company.data/kv/last-day", content="2030-01-14", headers={"ttl": "P30D"})
    api.ok(
        "PUT /namespaces/company.data/kv/limits", json={"rows": 5000}, headers={"description": "For loads"}
    )
    for path in ("clean.py", "sql/orders.sql"):
        api.ok(f"POST /namespaces/company.data/files?path={path}", files={"fileContent": b"print(1)\n"})

    mended = api.run(FAILS)
    api.deploy(HELLO)

    def of(execution, rest=""):
        return f"executions/{execution['namespace']}/{execution['flowId']}/{execution['id']}{rest}"

    culprit = [run for run in failed["taskRunList"] if run["taskId"] == "load"][-1]
    flow = "flows/edit/company.data/nightly-load"
    return {
        "overview": ("dashboards", None),
        "inbox": ("inbox", None),
        "logs": ("logs", None),
        "all-triggers": ("triggers", None),
        "namespaces": ("namespaces", None),
        "values": ("namespaces/edit/company.data/kv", None),
        "value": ("namespaces/edit/company.data/kv", "New value"),
        "files": ("namespaces/edit/company.data/files", None),
        "file": ("namespaces/edit/company.data/files", "Edit"),
        "dependencies": ("namespaces/edit/examples/dependencies", None),
        "executions": ("executions", None),
        "bulk": ("executions?state=FAILED", "Act on all"),
        "failed": (of(failed), None),
        "task-run": (of(failed, f"?taskRunId={culprit['id']}"), None),
        "outputs": (of(failed, "/outputs"), None),
        "graph": (of(branched, "/topology"), None),
        "children": (of(parent, "/children"), None),
        "resume": (of(paused), "Resume"),
        "replay": (of(failed), "Replay"),
        "restart": (of(mended), "Restart"),
        "queued": (of(queued), None),
        "flows": ("flows", None),
        "start": (flow, "Start"),
        "flow-graph": (f"{flow}/topology", None),
        "source": (f"{flow}/edit", None),
        "revisions": (f"{flow}/revisions", None),
        "restore": (f"{flow}/revisions?revision=1", "Restore"),
        "triggers": (f"{flow}/triggers", None),
        "backfill": (f"{flow}/triggers", "Backfill"),
        "slots": ("flows/edit/test/single/concurrency", None),
        "keyed": (of(keyed), None),
        "keys": (f"flows/edit/test/keyed/concurrency?executionId={keyed['id']}", None),
        "pools": ("pools", None),
        "pool": ("pools/warehouse", "Change"),
        "cluster": ("cluster", None),
    }


def main(folder, *names):
    with TemporaryDirectory() as directory, MemoryServer(Path(directory)) as server, chromium() as browser:
        with Caller(server.url, "main") as api:
            views = {name: (server.url, f"main/{path}", button) for name, (path, button) in fill(api).items()}
        views["empty"] = server.url, "empty/executions", None
        views["login"] = server.add_api(Access(basic="ada:secret")), "", None
        for name in names or views:
            url, path, button = views[name]
            with tab(browser, url) as page:
                page.goto(f"/ui/{path}")
                if button:
                    press(page, button)
                page.wait_for_timeout(2000)
                for scheme in ("light", "dark"):
                    page.emulate_media(color_scheme=scheme)
                    page.wait_for_timeout(200)
                    page.screenshot(path=Path(folder, f"{name}-{scheme}.png"), full_page=True)
                page.set_viewport_size({"width": 390, "height": 800})
                page.wait_for_timeout(200)
                page.screenshot(path=Path(folder, f"{name}-phone.png"), full_page=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
