"""Lets a task read, deploy and delete the flows of its tenant."""

from collections.abc import Sequence
from datetime import datetime

from streams.client.shared import shared_client
from streams.engine.records.base import flow_key
from streams.engine.records.flows import DeleteFlow, Deploy
from streams.engine.times import to_datetime
from streams.flow.fence import Fence
from streams.flow.loading.loader import load_flow
from streams.installation import Installation
from streams.runtime.errors import Unavailable
from streams.tasks import Identity, TaskError, specs
from streams.tasks.deployments import FlowSource


class TaskDeployments:
    def __init__(self, installation: Installation, identity: Identity, fence: Fence) -> None:
        self._installation = installation
        self._identity = identity
        self._fence = fence

    def current(self) -> list[FlowSource]:
        revisions = self._installation.catalog.flows(self._installation.mirror.current())
        named = ((each.flow.split(":"), each) for each in revisions)
        return [
            FlowSource(namespace, flow_id, each.source, each.revision)
            for (tenant, namespace, flow_id), each in named
            if tenant == self._identity.tenant and self._fence.owns(namespace)
        ]

    def revisions(self, namespace: str, flow_id: str) -> dict[int, datetime]:
        revisions = self._installation.catalog.revisions(flow_key(self._identity.tenant, namespace, flow_id))
        return {each.revision: to_datetime(each.at) for each in revisions if not each.deleted}

    def check(self, source: str) -> FlowSource:
        flow = load_flow(source, specs=specs(), defaults=self._installation.plugin_defaults)
        return FlowSource(flow.namespace, flow.id, flow.source)

    def apply(self, deployed: Sequence[FlowSource], deleted: Sequence[FlowSource]) -> list[int]:
        tenant, actor = self._identity.tenant, f"execution {self._identity.execution_id}"
        for flow in (*deployed, *deleted):
            self._fence.check_change(flow.namespace)
        reach = None if self._fence.own is None else list(self._fence.own)
        deploys = [
            Deploy(
                tenant=tenant,
                actor=actor,
                namespace=each.namespace,
                flow_id=each.id,
                source=each.source,
                reach=reach,
            )
            for each in deployed
        ]
        deletes = [
            DeleteFlow(tenant=tenant, actor=actor, namespace=each.namespace, flow_id=each.id)
            for each in deleted
        ]
        try:
            with shared_client(self._installation) as client:
                replies = client.ask_all(deploys)
                for flow, reply in zip(deployed, replies, strict=True):
                    if reply.verdict != "done":
                        raise TaskError(f"{flow.namespace}.{flow.id} cannot be deployed: {reply.message}")
                client.ask_all(deletes)
        except Unavailable as error:
            raise TaskError(str(error)) from None
        return [reply.revision for reply in replies]
