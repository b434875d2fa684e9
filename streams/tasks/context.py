"""What a running task is given. Its costly parts are made, and imported, on first use."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from datetime import timedelta
from itertools import count
from typing import TYPE_CHECKING, Any, Protocol

from streams import exact_json
from streams.pebble import render_value
from streams.tasks.base_context import BaseContext, Identity, Services
from streams.tasks.errors import TaskError

if TYPE_CHECKING:
    from logging import Logger

    from streams.tasks.controls import Controls
    from streams.tasks.deployments import Deployments
    from streams.tasks.history import History
    from streams.tasks.host import WorkerHost
    from streams.tasks.metrics import Metrics, MetricType


class Engine(Protocol):
    """The installation, as one task sees it. Tasks cannot import it, so their worker hands it in."""

    @property
    def history(self) -> "History | None": ...
    @property
    def deployments(self) -> "Deployments | None": ...
    @property
    def controls(self) -> "Controls | None": ...
    @property
    def note(self) -> dict[str, Any] | None: ...
    def leave_note(self, note: dict[str, Any], lasts: bool) -> None: ...
    def log_once(self, stream: str, number: int, level: str, message: str) -> None: ...


class Context(BaseContext):
    """One attempt of one task. Only `cancel` may be called from a thread that is not the task's."""

    def __init__(
        self,
        services: Services,
        identity: Identity,
        variables: Mapping[str, Any],
        log: Callable[[str, str], None],
        directory: str | None = None,
        engine: Engine | None = None,
    ) -> None:
        super().__init__(services, identity, directory)
        self.variables = variables
        self.log = log  # It takes a level (TRACE, DEBUG, INFO, WARN or ERROR) and a message.
        self.warned = False
        self.metrics: Metrics | None = None
        self._engine = engine
        self._host: WorkerHost | None = None

    @property
    def host(self) -> "WorkerHost":
        if self._host is None:
            from streams.tasks.host import WorkerHost

            self._host = WorkerHost(self)
        return self._host

    @property
    def history(self) -> "History":
        """The executions and logs of the task's tenant."""
        if self._engine is None or (history := self._engine.history) is None:
            raise TaskError("this task reads history; start its worker with --history, as the indexer is")
        return history

    @property
    def deployments(self) -> "Deployments | None":
        return self._engine.deployments if self._engine else None

    @property
    def controls(self) -> "Controls":
        if self._engine is None or (controls := self._engine.controls) is None:
            raise TaskError("this task acts on the engine, so it needs one")
        return controls

    @property
    def note(self) -> dict[str, Any] | None:
        """The last note that was left for this attempt, by this delivery or by an earlier one."""
        return self._engine.note if self._engine else None

    def leave_note(self, note: Mapping[str, Any], *, lasts: bool = False) -> None:
        """Returns once every later delivery of this attempt is sure to have the note, a map of JSON values.

        `lasts` says that the task's work goes on without its worker, for the next delivery to attach to.
        """
        self.check_cancelled()
        if self._engine:
            self._engine.leave_note(exact_json.decode(exact_json.encode(note)), lasts)

    def lasting_log(self, stream: str, first: int = 1) -> Callable[[str, str], None]:
        """Returns a `log` that numbers its lines. One that a later delivery writes again is kept once."""
        engine, numbers = self._engine, count(first)
        if engine is None:
            return self.log
        return lambda level, message: engine.log_once(stream, next(numbers), level, message)

    @property
    def logger(self) -> "Logger":
        """A standard library logger that writes to `log`."""
        from streams.tasks.logger import task_logger

        return task_logger(self.identity.task_id, self.log)

    def metric(
        self, name: str, value: float | timedelta, type: "MetricType" = "counter", /, **tags: object
    ) -> None:
        """Counters and timers add up, and a gauge keeps its last value. A duration makes a timer."""
        if self.metrics is None:
            from streams.tasks.metrics import Metrics

            self.metrics = Metrics()
        self.metrics.add(type, name, value, tags)

    def secret(self, key: str) -> str:
        """Returns a secret. From then on it is masked in the log, and the outputs travel encrypted."""
        return self.host.secret(key, None)

    def get_value(self, key: str, default: Any = None) -> Any:
        """Reads a key of the flow's namespace, or of its nearest parent that has the key."""
        entry = self.key_values.get_inherited(self.identity.tenant, self.identity.namespace, key)
        return default if entry is None else entry.value

    def set_value(self, key: str, value: Any, ttl: timedelta | None = None) -> None:
        self.key_values.set(self.identity.tenant, self.identity.namespace, key, value, ttl=ttl)

    def render(self, value: Any, extra: Mapping[str, Any] | None = None) -> Any:
        """Renders a template, or those in a list or a map. `extra` variables hide the flow's."""
        return render_value(value, ChainMap(extra, self.variables) if extra else self.variables, self.host)  # type: ignore[arg-type]

    def warn(self) -> None:
        """Makes the task end in WARNING where it would have succeeded."""
        self.warned = True

    @property
    def loop_value(self) -> str | None:
        """`taskrun.value`, if the task runs for a value of a loop."""
        value: str | None = self.variables.get("taskrun", {}).get("value")
        return value

    def close(self) -> None:
        # These point back here, and a cycle would keep the task's values until the garbage collector came.
        self._host = self._engine = None
        self.log = _discard
        self.variables = {}
        super().close()


def _discard(level: str, message: str) -> None:
    """The log of a task that has ended."""
