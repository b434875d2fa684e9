"""Runs a flow for the template function `subflow`, and waits for its end."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from streams.client.shared import shared_client
from streams.engine.records.base import flow_key
from streams.engine.records.commands import Describe, Kill, Start
from streams.engine.records.states import FINAL, State
from streams.flow.properties import parse_duration
from streams.installation import Installation
from streams.pebble import TemplateError
from streams.tasks import Cancelled, Context

TIMEOUT_MAX = timedelta(minutes=5)
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 0.02, 0.5


def run_subflow(
    installation: Installation, context: Context, execution_id: str, call: Mapping[str, Any]
) -> dict[str, Any]:
    """Another delivery gives the same `execution_id`, and so waits for the same execution."""
    tenant, name = context.identity.tenant, f"{call['namespace']}.{call['id']}"
    if (timeout := parse_duration(call["timeout"])) > TIMEOUT_MAX:
        raise TemplateError("`subflow`: the timeout may be PT5M at most")
    context.fence.check_use(call["namespace"])
    deadline, catalog = time.monotonic() + timeout.total_seconds(), installation.catalog
    key, as_of = flow_key(tenant, call["namespace"], call["id"]), installation.mirror.current()
    revision = (
        catalog.revision(key, call["revision"], as_of) if call["revision"] else catalog.latest(key, as_of)
    )
    if revision is None or revision.deleted:
        raise TemplateError(f"`subflow`: there is no flow {name}")
    execution = call["namespace"], call["id"], execution_id
    with shared_client(installation) as client:
        vault = installation.vault(tenant, execution, context.secrets_used)
        packed = installation.pack_inputs(tenant, execution, catalog.compile(revision).inputs, call["inputs"])
        start = Start(
            execution_id=execution_id,
            tenant=tenant,
            actor=f"execution {context.identity.execution_id}",
            namespace=call["namespace"],
            flow_id=call["id"],
            revision=revision.revision,
            inputs=vault.seal_packed(packed),
            labels={key: vault.mask(text) for key, text in call["labels"].items()},
            repeatable=True,
        )
        reply = client.ask(start)
        if (view := reply.execution) is None:
            raise TemplateError(f"`subflow`: {name} cannot start: {vault.reveal(reply.message)}")
        pause = _FIRST_PAUSE_SECONDS
        while view.state.current not in FINAL:
            if context.cancelled or time.monotonic() > deadline:
                if not context.is_let_go:
                    client.send([Kill(tenant=tenant, execution_id=execution_id)])
                context.check_cancelled()
                raise TemplateError(f"`subflow`: the execution {execution_id} of {name} did not end in time")
            with suppress(Cancelled):
                context.sleep(pause)
            pause = min(2 * pause, _LAST_PAUSE_SECONDS)
            if (view := client.ask(Describe(tenant=tenant, execution_id=execution_id)).execution) is None:
                raise TemplateError(f"`subflow`: the execution {execution_id} of {name} has been deleted")
    if (state := view.state.current) not in (State.SUCCESS, State.WARNING):
        raise TemplateError(f"`subflow`: the execution {execution_id} of {name} ended as {state.value}")
    labels = {label.key: label.value for label in view.labels}
    found = vault.reveal({"outputs": view.outputs or {}, "labels": labels}, inputs_too=True)
    return {"id": execution_id, "state": state.value, **found}
