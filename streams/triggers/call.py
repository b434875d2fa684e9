"""The context of one call of a trigger's plugin, and its requests to the flow agent."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import Any

from streams import exact_json
from streams.client.requests import PATIENCE_SECONDS, Client, new_execution_id
from streams.engine.executions.variables import describe_flow, server_variables
from streams.engine.questions.about_events import purpose_of
from streams.engine.questions.about_triggers import reads_event
from streams.engine.questions.asking import USER_ERRORS, Asked, log_line
from streams.engine.records.cursors import FIRINGS_MAX, Advance, Cursor, CursorRequest, Firing, ReadCursor
from streams.engine.records.flows import Revision
from streams.flow.loading.task_builder import without
from streams.flow.model import Condition, Trigger
from streams.flow.triggers.conditions import Facts, holds
from streams.flow.vault import Vault, size_of
from streams.runtime.errors import Unavailable
from streams.tasks import Cancelled, Identity, TaskError
from streams.tasks.triggers.plugin import Event, TriggerContext
from streams.triggers.kafka.context import RecordEvent

logger = logging.getLogger(__name__)

# The cursor and the firings together must fit in one record.
CURSOR_BYTES_MAX = 500_000
FIRINGS_BYTES_MAX = 450_000
ERROR_CHARACTERS_MAX = 2000
WAIT_SECONDS = 0.25

_LEVELS = {"WARN": logging.WARNING, "ERROR": logging.ERROR, "INFO": logging.INFO}


class TriggerCall(TriggerContext):
    """Whatever leaves the cursor in doubt cancels the call, so that the next one reads it afresh."""

    def __init__(
        self,
        client: Client,
        revision: Revision,
        trigger: Trigger,
        note_error: Callable[[str | None], None],
        *,
        exclusive: bool,
    ) -> None:
        """`note_error` is told the cursor's error, as it is stored, whenever that is learnt."""
        installation = client.installation
        tenant, namespace, flow_id = revision.flow.split(":")
        flow = installation.catalog.compile(revision)
        variables = server_variables(installation.shared_settings()) | {
            "flow": describe_flow(tenant, flow, revision.revision),
            "vars": flow.variables,
        }
        execution_id = new_execution_id()
        identity = Identity(
            tenant, namespace, flow_id, execution_id, trigger.id, "trigger", 0, execution_id, flow.dialect
        )
        super().__init__(installation.services, identity, variables, self._write_log)
        self.set_fence(installation.catalog.fence_for(revision.flow, revision.reach))
        self.properties = without(trigger.properties, "interval", "timeout", "description")
        self._client = client
        self._note_error = note_error
        self._flow = flow
        self._trigger = trigger
        self._address: dict[str, Any] = {
            "tenant": tenant,
            "namespace": namespace,
            "flow_id": flow_id,
            "trigger_id": trigger.id,
        }
        self._revision = revision
        self._exclusive = exclusive and not trigger.allow_concurrent
        self._vault = installation.vault(tenant, secrets=self.secrets_used)
        self._row = Cursor(trigger_type=trigger.type)
        self._has_committed = False
        self._poll_conditions: list[Condition] = []  # These say when to poll.
        self._event_conditions: list[Condition] = []  # These read `trigger`, and so choose among events.

    def read_cursor(self) -> Cursor:
        self._row = self._ask(ReadCursor(**self._address))
        return self._row

    def prepare(self) -> bool:
        """Returns whether the conditions let the plugin poll now. If not, its events wait for later."""
        self.cursor = self._vault.reveal(self._row.value)
        for condition in self._trigger.conditions:
            is_filter = reads_event(condition, self.variables, self.host)
            (self._event_conditions if is_filter else self._poll_conditions).append(condition)
        return self._all_hold(self._poll_conditions, {})

    def commit(self, events: Sequence[Event] = (), cursor: Any = None, **changes: Any) -> None:
        """`changes` are more fields of the Advance."""
        self.check_cancelled()
        if len(events) > FIRINGS_MAX:
            raise TaskError(f"one commit takes {FIRINGS_MAX:,} events at most, got {len(events):,}")
        try:
            encoded = exact_json.encode([events, cursor])
            plain, cursor = exact_json.decode(encoded, type=tuple[list[dict[str, Any]], Any])
        except (TypeError, ValueError, RecursionError) as error:
            raise TaskError(f"events must be a list of maps, and they and the cursor JSON: {error}") from None
        value = None if cursor is None else self._vault.seal(cursor)
        if (size := size_of(value)) > CURSOR_BYTES_MAX:
            raise TaskError(f"a cursor may take {CURSOR_BYTES_MAX:,} bytes, and this one takes {size:,}")
        if plain and not self._all_hold(self._poll_conditions, {}):
            raise self._interrupted()
        firings = self._firings(plain, events)
        advance = self._advance(value=value, firings=firings, exclusive=self._exclusive, **changes)
        self._row = self._ask(advance)
        self._has_committed = True
        self.cursor = self.cursor if cursor is None else cursor
        if plain:
            self.identity = self.identity._replace(execution_id=new_execution_id())

    def stop(self) -> None:
        """The trigger is no longer to run here."""
        self.cancel()

    def conclude(self, error: str | None) -> None:
        """Records that the call took place, and its error. The next call's read follows it in the log."""
        if error or not self._has_committed:
            shown = error and log_line(self._vault, self.without_secrets(error))
            self._client.send([self._advance(error=shown)])
            self._note_error(shown)

    def without_secrets(self, text: str) -> str:
        return self._vault.mask(text)[:ERROR_CHARACTERS_MAX]

    def _firings(self, events: list[dict[str, Any]], originals: Sequence[Event]) -> list[Firing]:
        who, firings, room = self.identity, list[Firing](), FIRINGS_BYTES_MAX - 300 * len(events)
        for event, original in zip(events, originals, strict=True):
            firing = Firing(execution_id=new_execution_id() if firings else who.execution_id)
            if isinstance(original, RecordEvent):
                firing.trace, firing.is_repeat = original.trace, original.is_repeat
            try:
                if not self._all_hold(self._event_conditions, event):
                    continue
            except USER_ERRORS:
                firing.gated = True
            owner = who.namespace, who.flow_id, firing.execution_id
            vault = self._client.installation.vault(who.tenant, owner, self.secrets_used)
            sealed = {name: vault.seal(each) for name, each in event.items()}
            self._find_purpose(firing, sealed, vault)
            sent = firing.purpose.get("event")
            firing.variables = None if sent else vault.fit(sealed)
            if (size := size_of([firing.variables, firing.purpose])) <= room:
                room -= size
            elif sent:
                sent["body"] = vault.store(sent["body"])
            else:
                firing.variables = vault.store(firing.variables)
            firings.append(firing)
        return firings

    def _find_purpose(self, firing: Firing, sealed: dict[str, Any], vault: Vault) -> None:
        if firing.gated or not (self._trigger.event or self._trigger.deduplication_key):
            return
        catalog, flow = self._client.installation.catalog, self._flow
        variables = {**self.variables, "trigger": sealed}
        asked = Asked(
            self.identity.tenant, flow, flow.root, None, variables, vault, self.host, catalog, catalog.offset
        )
        asked.fence = self.fence
        try:
            firing.purpose = purpose_of(asked, self._trigger)
        except USER_ERRORS:
            firing.gated = True

    def _all_hold(self, conditions: list[Condition], event: Event) -> bool:
        if not conditions:
            return True
        facts = Facts(lambda template: self.render(template, {"trigger": event}), self.host, self.host.now())
        return all(holds(condition, facts) for condition in conditions)

    def _advance(self, **changes: Any) -> Advance:
        return Advance(
            **self._address, revision=self._revision.revision, version=self._row.version, **changes
        )

    def _ask(self, request: CursorRequest) -> Cursor:
        try:
            [future] = self._client.submit([request])
        except Unavailable as error:
            logger.warning("The trigger %s of %s will try again: %s", self._trigger.id, request.key, error)
            raise self._interrupted() from None
        for _ in range(int(PATIENCE_SECONDS / WAIT_SECONDS)):
            if wait([future], WAIT_SECONDS).done or self.cancelled:
                break
        if future.cancel() or (reply := future.result()).cursor is None:
            raise self._interrupted()
        self._note_error(None if reply.cursor.disabled else reply.cursor.error)
        return reply.cursor

    def _interrupted(self) -> Cancelled:
        self.cancel()
        return Cancelled()

    def _write_log(self, level: str, message: str) -> None:
        severity, text = _LEVELS.get(level, logging.DEBUG), self.without_secrets(str(message))
        logger.log(severity, "%s/%s: %s", self._revision.flow, self._trigger.id, text)
