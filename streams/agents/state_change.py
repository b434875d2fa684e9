"""The state-change agent: turns each state change into its duties. It holds only its position."""

from streams.agents.base import EngineAgent
from streams.engine import duties
from streams.engine.records.events import StateChange
from streams.runtime.log import Record
from streams.runtime.transaction import Transaction


class StateChangeAgent(EngineAgent):
    name = "state-change"
    topic = "execution-state-change"

    def handle(self, change: StateChange, record: Record, transaction: Transaction) -> None:
        around = self._around(record, transaction)
        self._write(duties.apply(around, change), around, transaction)
