"""`metric.Publish`."""

from collections.abc import Sequence
from datetime import timedelta

import msgspec

from streams.flow.properties import convert
from streams.tasks import Context, TaskError, task
from streams.tasks.metrics import MetricType


class Measurement(msgspec.Struct, forbid_unknown_fields=True):
    type: MetricType
    name: str
    value: str
    tags: dict[str, str] = msgspec.field(default_factory=dict)
    description: str = ""

    def __post_init__(self) -> None:
        self.amount()

    def amount(self) -> float | timedelta:
        amount: float | timedelta = convert(self.value, timedelta if self.type == "timer" else float)
        return amount


@task("io.kestra.plugin.core.metric.Publish")
def publish(context: Context, *, metrics: Sequence[Measurement] = ()) -> None:
    """Adds counters, timers and gauges to the task run's metrics."""
    try:
        for each in metrics:
            context.metric(each.name, each.amount(), each.type, **each.tags)
    except ValueError as error:
        context.metrics = None  # A retry would count these again.
        raise TaskError(str(error)) from None
