"""Every command of docs/guides/kcat.md, as it is written there."""

import json
import re

from streams.engine.records.flows import FindKey
from streams.runtime.log import Record
from tests.support.engine import KafkaEngine
from tests.support.shared import CHECKOUT
from tests.system.kcat.cookbook import PAGE, RECIPES, cook


def test_every_recipe(tmp_path, cluster):
    tried = set()

    def lines(title):
        tried.add(title)
        return cook(title, cluster)

    with KafkaEngine(tmp_path, cluster) as engine:
        engine.deploy_source((CHECKOUT / "examples/hello.yaml").read_text())
        engine.deploy("tasks: [{id: done, type: test.Echo}, {id: job, type: test.Wait, runIf: 'true'}]")
        engine.start(execution_id="second")
        engine.log.write([Record("execution-command", 0, None, b"start please", [])])

        assert lines("Start an execution") == []
        assert engine.end("first").state == "SUCCESS"
        changes = ["null -> CREATED", "CREATED -> RUNNING", "RUNNING -> SUCCESS"]
        engine.until(lambda: lines("Follow one execution") == changes)
        engine.until(lambda: "INFO Hello, kcat!" in lines("Read its log"))
        assert re.fullmatch(r"\d+@\d+ Start", lines("See the commands that it was given")[0])
        assert lines("Avro")[-1] == "SUCCESS"
        engine.until(lambda: lines("A schema registry") == ["SUCCESS"])

        engine.reach("second", "RUNNING", "job")
        assert lines("List outstanding jobs") == ["second.2@default"]
        [worker] = map(json.loads, lines("See what each worker runs"))
        assert (worker["worker"], worker["running"]) == (engine.replica.worker.id, ["second.2@default"])
        assert "second.2@default" not in lines("See tombstones")
        assert lines("Kill an execution") == []
        assert engine.end("second").state == "KILLED"
        engine.until(lambda: {"second.1@default", "second.2@default"} <= {*lines("See tombstones")})
        assert lines("List outstanding jobs") == []

        engine.deploy(
            "id: order\nnamespace: shop\ntasks: [{id: paid, type: WaitForEvent, name: paid, key: A-17}]"
        )
        assert lines("Send an event") == lines("Start once for a key") == lines("Start once for a key") == []
        engine.until(lambda: sum(loop.counts["starts_deduplicated"] for loop in engine.replica.loops))
        key = FindKey(namespace="shop", flow_id="order", deduplication_key="A-17")
        assert engine.end(engine.client.ask(key).execution_id).run("paid")["outputs"]["body"] == {"sum": 12}

        [letter] = map(json.loads, engine.until(lambda: lines("Read dead letters")))
        assert (letter["topic"], letter["value"]) == ("execution-command", "start please")
    assert tried == RECIPES.keys()
    assert len(RECIPES) == PAGE.count("```sh")
