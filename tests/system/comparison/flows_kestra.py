"""Runs sets of flows on Kestra, a few at a time, and remembers the answers between runs."""

import json
import os
import re
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

import yaml

from streams.engine.records.states import FINAL
from tests.support.oracle import Oracle
from tests.system.comparison.random_flows import CORE, NAMESPACE

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headrace" / "kestra-flows"
BATCH_MAX = 8  # a saturated Kestra can bring a small machine down
PATIENCE_SECONDS = 45  # what is still moving by then gets a second, longer try
QUIET = timedelta(seconds=10)
TOO_SLOW = "Kestra was still at work"
HANGS_MAX = 15  # unfinished executions live on, so after this many the engine is replaced


class Kestra(ExitStack):
    """An answer is `{"executions": [...]}`, or `{"error": text}` after a refusal, a crash or a long wait."""

    oracle = None
    hangs = 0

    def __init__(self, dialect):
        super().__init__()
        self.dialect = dialect
        self.cache = CACHE if dialect == "1.3" else CACHE / dialect

    def _file(self, flows):
        return self.cache / f"{_key(flows)}.json"

    def answers(self, cases):
        missing = list({_key(flows): flows for flows in cases if not self._file(flows).exists()}.values())
        self.cache.mkdir(parents=True, exist_ok=True)
        for patience in PATIENCE_SECONDS, 3 * PATIENCE_SECONDS:
            for start in range(0, len(missing), BATCH_MAX):
                print(f"asking Kestra: {start} of {len(missing)}", file=sys.stderr)
                self._fetch(missing[start : start + BATCH_MAX], patience)
            missing = [flows for flows in missing if not self._file(flows).exists()]
        return [
            {"error": TOO_SLOW} if flows in missing else json.loads(self._file(flows).read_text())
            for flows in cases
        ]

    def _fetch(self, batch, patience):
        """Each set gets a namespace of its own, and one launcher starts them all."""
        sources = [_source(flow, _key(flows)) for flows in batch for flow in flows]
        answer = self._run([*sources, _launcher(batch)], patience)
        if "No bean of type" in answer.get("error", ""):  # An earlier flow has made the engine shut down.
            self.hangs = HANGS_MAX
            answer = self._run([*sources, _launcher(batch)], patience)
        self.hangs += answer.get("timedOut", False) + HANGS_MAX * ("shut down" in answer.get("error", ""))
        if "error" not in answer:
            everything = answer["others"] + answer.get("loops", [])
            is_settled = not answer["timedOut"] or _is_quiet(everything)
            for flows in batch:
                executions = [each for each in everything if each["namespace"] == _key(flows)]
                have_ended = all(each["state"]["current"] in FINAL for each in executions)
                if executions and (is_settled or (have_ended and _is_quiet(executions))):
                    self._file(flows).write_text(json.dumps({"executions": executions}))
        elif len(batch) == 1:
            self._file(batch[0]).write_text(json.dumps(answer))
        else:
            self._fetch(batch[: len(batch) // 2], patience)
            self._fetch(batch[len(batch) // 2 :], patience)

    def _run(self, sources, patience):
        if self.oracle is None or self.hangs >= HANGS_MAX:
            self.close()
            self.oracle, self.hangs = self.enter_context(Oracle(self.dialect)), 0
        return self.oracle.ask(run=sources, timeout=patience)


def _is_quiet(executions):
    """Tells hung or finished executions from those that a busy machine has only slowed down."""
    dates = re.findall(r'"date": "(.+?)"', json.dumps(executions))
    return bool(dates) and datetime.now(UTC) - max(map(datetime.fromisoformat, dates)) > QUIET


def _key(flows):
    return "n" + sha256(json.dumps(flows).encode()).hexdigest()[:24]


def _source(flow, namespace):
    return yaml.safe_dump(flow, sort_keys=False).replace(f"namespace: {NAMESPACE}", f"namespace: {namespace}")


def _launcher(batch):
    call = {"type": CORE + "flow.Subflow", "wait": False}
    calls = [
        call | {"id": _key(flows), "namespace": _key(flows), "flowId": flows[-1]["id"]} for flows in batch
    ]
    tasks = [{"id": "all", "type": CORE + "flow.Parallel", "tasks": calls}]
    return yaml.safe_dump({"id": _key(batch), "namespace": "launcher", "tasks": tasks})
