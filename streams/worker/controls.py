"""Lets a task resume executions and switch triggers in its tenant, and run the executor's own tasks."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from streams.client.shared import shared_client
from streams.engine.questions import about_tasks
from streams.engine.questions.asking import Asked, Failure
from streams.engine.records.base import flow_key
from streams.engine.records.commands import Action, Describe, Resume
from streams.engine.records.events import Reply
from streams.engine.records.flows import FlowRequest, SteerTrigger
from streams.engine.times import to_millis
from streams.flow.inputs.names import unknown_input
from streams.flow.model import Flow, Input, Task
from streams.flow.properties import parse_instant
from streams.flow.vault import Vault, unopened
from streams.installation import Installation
from streams.runtime.errors import Unavailable
from streams.tasks import Context, TaskError
from streams.tasks.controls import OpenPause


class TaskControls:
    """The vault is the job's own, so whatever is made from a secret travels sealed."""

    def __init__(self, installation: Installation, context: Context, vault: Vault) -> None:
        self._installation = installation
        self._context = context
        self._vault = vault
        self._tenant = context.identity.tenant

    def open_pause(self, execution_id: str) -> OpenPause:
        [reply] = self._ask([Describe(execution_id=execution_id, why=True)])
        if (execution := reply.execution) is None:
            raise TaskError(f"there is no execution {execution_id}, or it has ended")
        self._context.fence.check_change(execution.namespace)
        pauses = [each for each in reply.waits if each.kind == "person"]
        if not pauses:
            raise TaskError(f"the execution {execution_id} is {execution.state.current}, with no open pause")
        if len(pauses) > 1:
            raise TaskError(f"the execution {execution_id} has several open pauses; resume one by the API")
        run_id = pauses[0].task_run_id or execution_id
        states = {execution_id: execution.state} | {run.id: run.state for run in execution.task_run_list}
        return OpenPause(
            execution_id,
            execution.namespace,
            execution.flow_id,
            execution.flow_revision,
            pauses[0].task_id,
            run_id,
            to_millis(parse_instant(states[run_id].histories[-1].date)) if run_id in states else None,
            execution.metadata.attempt_number,
        )

    def resume(self, pause: OpenPause, inputs: Mapping[str, Any]) -> bool:
        declared = self._inputs_of(pause)
        if fault := unknown_input([each.id for each in declared], inputs):
            raise TaskError(fault)
        owner = pause.namespace, pause.flow_id, pause.execution_id
        packed = self._installation.pack_inputs(self._tenant, owner, declared, inputs, self._vault.secrets)
        command = Resume(
            execution_id=pause.execution_id,
            task_run_id=pause.task_run_id,
            if_paused_at=pause.began,
            if_attempt=None if pause.began else pause.attempt,
            inputs=packed,
        )
        [reply] = self._ask([command])
        if reply.verdict == "invalid":
            raise TaskError(self._vault.reveal(reply.message))
        return reply.verdict == "done"

    def switch_trigger(self, namespace: str, flow_id: str, trigger_id: str, *, enabled: bool) -> None:
        self._context.fence.check_change(namespace)
        steer = SteerTrigger(
            namespace=namespace, flow_id=flow_id, trigger_id=trigger_id, disabled=not enabled
        )
        [reply] = self._ask([steer])
        if reply.verdict != "done":
            raise TaskError(reply.message)

    def unfinished(self, execution_ids: Collection[str]) -> set[str]:
        replies = self._ask([Describe(execution_id=each) for each in execution_ids])
        return {reply.execution.id for reply in replies if reply.execution and not reply.over}

    def perform(self, task: Task, source: str) -> dict[str, Any] | None:
        context, vault, catalog = self._context, self._vault, self._installation.catalog
        context.fence.check_type(task.type)
        own = context.identity
        flow = Flow(id=own.flow_id, namespace=own.namespace, source=source, root=task, dialect=own.dialect)
        asked = Asked(
            self._tenant, flow, task, None, unopened(context.variables), vault, context.host, catalog, 0
        )
        try:
            answer = vault.reveal(about_tasks.perform(asked))
        except Failure as failure:
            raise TaskError(vault.reveal(str(failure))) from None
        for level, message in answer.get("lines", ()):
            context.log(level, message)
        context.sleep(answer.get("sleep", 0) / 1000)
        if "error" in answer:
            raise TaskError(answer["error"])
        outputs: dict[str, Any] | None = answer.get("outputs")
        return outputs

    def _inputs_of(self, pause: OpenPause) -> Sequence[Input]:
        catalog, key = self._installation.catalog, flow_key(self._tenant, pause.namespace, pause.flow_id)
        revision = catalog.revision(key, pause.revision, self._installation.mirror.current())
        if revision is None or pause.task_id is None:
            return ()
        return catalog.compile(revision).task(pause.task_id).on_resume

    def _ask(self, requests: Sequence[Action | FlowRequest]) -> list[Reply]:
        self._context.check_cancelled()
        for request in requests:
            request.tenant, request.actor = self._tenant, f"execution {self._context.identity.execution_id}"
        try:
            with shared_client(self._installation) as client:
                return client.ask_all(requests)
        except Unavailable as error:
            raise TaskError(str(error)) from None
