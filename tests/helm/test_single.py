from tests.api.servers import Caller
from tests.helm.chart import EXAMPLES, render
from tests.helm.node import Node
from tests.support.engine import KEY

TOKEN = "t" * 16
WRITES = "tasks: [{id: write, type: Write, content: kept}]"


def test_the_single_pod_keeps_history_and_files_on_its_own_claim(tmp_path, cluster):
    example = EXAMPLES["single"]
    kafka = example["kafka"] | {"bootstrapServers": cluster.address, "prefix": cluster.prefix}
    objects = render(example | {"kafka": kafka, "listenAddress": "127.0.0.1"}, "headrace")
    secrets = {
        "headrace-encryption": {"keys": KEY},
        "headrace-credentials": {"tokens": f"ann:main:write:{TOKEN} bob:main:read:{TOKEN}2"},
    }
    with Node(tmp_path, objects, secrets) as node:

        def api():
            [pod] = node.pods["headrace-single"]
            return Caller(pod.url, "main", headers={"Authorization": f"Bearer {TOKEN}"})

        node.install()
        with api() as before:
            ran = before.run(WRITES)
            before.search(total=1)
        node.roll("headrace-single")
        with api() as after:
            assert after.ok("GET /executions/search")["total"] == 1
            uri = ran.run("write")["outputs"]["uri"]
            assert after.get(f"/executions/{ran['id']}/file", params={"path": uri}).text == "kept"
