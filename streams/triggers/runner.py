"""One outside trigger, on a thread of its own: reads its cursor, calls its plugin, and reports."""

import logging
import time
from collections.abc import Mapping
from threading import TIMEOUT_MAX, Event, Thread

from streams.client.requests import Client
from streams.engine.questions.asking import USER_ERRORS
from streams.engine.records.flows import Revision
from streams.engine.times import iso_duration, to_millis
from streams.flow.grammar.triggers import INTERVAL_DEFAULT, TIMEOUT_DEFAULT
from streams.flow.model import Trigger
from streams.flow.properties import parse_duration
from streams.flow.vault import SEALED
from streams.tasks import Cancelled, TaskError, run_task, specs
from streams.triggers.call import TriggerCall
from streams.triggers.kafka.call import KafkaCall, Share
from streams.triggers.kept_poll import KeptPollCall

logger = logging.getLogger(__name__)

INTERVAL_SECONDS_MIN = 0.1
RECHECK_SECONDS = 2.0  # A trigger that is locked, disabled or interrupted is checked this often.
REALTIME_RETRY_SECONDS = 5.0
SURVEY_SECONDS = 10.0
CANCEL_SECONDS = 5.0  # A plugin that ignores its cancel for this long is left behind; it can commit nothing.
LEFT_BEHIND_MAX = 4  # threads of one trigger
SHOWN_CHARACTERS_MAX = 300

_WITHHELD = "Its error may hold a secret, so see `headrace trigger list`"


class TriggerRunner(Thread):
    """A trigger that reads partitions has a `share` of them."""

    def __init__(self, client: Client, revision: Revision, trigger: Trigger, share: Share | None) -> None:
        super().__init__(name=f"{revision.flow}/{trigger.id}", daemon=True)
        self.error: str | None = None  # for `headrace status`
        self.share = share
        self.lag: Mapping[int, int] = {}  # by the share's slot; empty while it is not known
        self._client = client
        self._revision = revision
        self._trigger = trigger
        self._spec = specs().get(trigger.type)
        self._is_realtime = self._spec is not None and self._spec.kind == "realtime trigger"
        interval = parse_duration(trigger.properties.get("interval", INTERVAL_DEFAULT)).total_seconds()
        self._interval = REALTIME_RETRY_SECONDS if self._is_realtime else max(interval, INTERVAL_SECONDS_MIN)
        self._timeout = parse_duration(trigger.properties.get("timeout", TIMEOUT_DEFAULT))
        self._is_stopped = Event()
        self._is_new = True
        self._left_behind: list[Thread] = []
        self._call: TriggerCall | None = None
        self._next_survey = 0.0

    def stop(self) -> None:
        self._is_stopped.set()
        if call := self._call:
            call.stop()

    def run(self) -> None:
        pause = 0.0
        while not self._is_stopped.wait(min(pause, TIMEOUT_MAX)):
            self._call = call = self._new_call()
            try:
                pause = 0 if self._is_stopped.is_set() else self._turn(call)
            except Cancelled:
                pause = min(self._interval, RECHECK_SECONDS)
            except Exception as error:
                logger.warning("The trigger %s will try again: %r", self.name, error)
                self.error = f"{type(error).__name__}, which the trigger replica's log describes"
                pause = self._interval
            finally:
                call.close()

    def _new_call(self) -> TriggerCall:
        known = self._client, self._revision, self._trigger, self._note_error
        if self._spec and self._spec.is_java and not self._is_realtime:
            return KeptPollCall(*known)
        if self.share is None:
            return TriggerCall(*known, exclusive=not self._is_realtime)
        return KafkaCall(*known, self.share, self._note_lag)

    def _note_lag(self, lag: Mapping[int, int]) -> None:
        self.lag = lag

    def _survey(self, call: TriggerCall) -> None:
        """Keeps the lag current while the trigger does not read, which is when it grows."""
        if isinstance(call, KafkaCall) and time.monotonic() > self._next_survey:
            try:
                call.note_lag({(each.topic, each.partition): each.lag for each in call.look()})
            except TaskError:
                self.lag = {}
            self._next_survey = time.monotonic() + SURVEY_SECONDS

    def _note_error(self, stored: str | None) -> None:
        is_sealed = stored and stored.startswith(SEALED)
        self.error = _WITHHELD if is_sealed else stored and " ".join(stored.split())[:SHOWN_CHARACTERS_MAX]

    def _turn(self, call: TriggerCall) -> float:
        """Returns the seconds until the next turn."""
        row = call.read_cursor()
        if row.disabled or row.holders:
            self._survey(call)
            return min(self._interval, RECHECK_SECONDS)
        was_new, self._is_new = self._is_new, False
        if was_new and row.at and not row.error and not self._is_realtime:
            # Another replica, or an earlier revision, has polled; its interval still runs.
            since = (self._client.installation.log.now() - row.at) / 1000
            return min(self._interval, max(0, self._interval - since))
        try:
            error = self._call_plugin(call) if call.prepare() else None
        except (*USER_ERRORS, TaskError) as fault:
            error = str(fault)
        if self._is_stopped.is_set():
            raise Cancelled
        if error and (was_new or not row.error):
            logger.warning("The trigger %s has failed: %s", self.name, call.without_secrets(error))
        call.conclude(error)
        self._survey(call)
        return self._interval

    def _call_plugin(self, call: TriggerCall) -> str | None:
        """Returns the plugin's error, if it failed."""
        kind = self._trigger.type
        if self._spec is None or self._spec.kind == "task":
            return f"The trigger type {kind} is not installed here; install its package, or use --plugins"
        self._left_behind = [each for each in self._left_behind if each.is_alive()]
        if (count := len(self._left_behind)) >= LEFT_BEHIND_MAX:
            return f"It is not called again while {count} calls that timed out have not stopped"
        errors: list[str | None] = []
        ended = Event()

        def run_plugin() -> None:
            errors.append(run_task(kind, call.properties, call).error)
            ended.set()

        thread = Thread(target=run_plugin, name=self.name, daemon=True)
        with call.on_cancel(ended.set):
            thread.start()
            seconds = None if self._is_realtime else min(self._timeout.total_seconds(), TIMEOUT_MAX)
            is_in_time = ended.wait(seconds)
        if is_in_time and not call.cancelled:
            return errors[0]
        call.cancel()
        thread.join(CANCEL_SECONDS)
        self._left_behind += [thread, *call.left_behind]
        if is_in_time:
            raise Cancelled
        return f"Timeout after {iso_duration(to_millis(self._timeout))}"
