"""What a task may do to the flows of its tenant. The worker supplies it."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Protocol


class FlowSource(NamedTuple):
    namespace: str
    id: str
    source: str
    revision: int = 0  # It is 0 until the flow is deployed.


class Deployments(Protocol):
    def current(self) -> list[FlowSource]:
        """The latest revision of each flow."""

    def revisions(self, namespace: str, flow_id: str) -> dict[int, datetime]:
        """When each revision of a flow was deployed, by its number."""

    def check(self, source: str) -> FlowSource:
        """Reads a flow's source. Raises FlowError if a deploy would refuse it."""

    def apply(self, deployed: Sequence[FlowSource], deleted: Sequence[FlowSource]) -> list[int]:
        """Deploys flows, and only then deletes the others. Returns the revision of each one deployed."""
