"""Log lines and metrics in the form of Kestra's API."""

from typing import Any

from streams.engine.records.base import Part
from streams.engine.records.events import LogLine
from streams.engine.times import iso_date


class _Entry(Part, kw_only=True):
    namespace: str
    flow_id: str
    execution_id: str
    task_id: str | None = None
    task_run_id: str | None = None
    timestamp: str


class LogEntry(_Entry, kw_only=True):
    attempt_number: int | None = None
    level: str
    thread: str
    message: str


class MetricEntry(_Entry, kw_only=True):
    type: str
    name: str
    value: float
    tags: dict[str, str]


def log_entry(line: LogLine) -> LogEntry:
    return LogEntry(
        **_origin(line),
        attempt_number=line.attempt if line.task_id else None,
        level=line.level,
        thread="executor" if line.source == line.execution_id else "worker",
        message=line.message,
    )


def metric_entries(lines: list[LogLine]) -> list[MetricEntry]:
    return [
        MetricEntry(**_origin(line), type=metric.type, name=metric.name, value=metric.value, tags=metric.tags)
        for line in lines
        if (metric := line.metric)
    ]


def _origin(line: LogLine) -> dict[str, Any]:
    return {
        "namespace": line.namespace,
        "flow_id": line.flow_id,
        "execution_id": line.execution_id,
        "task_id": line.task_id,
        "task_run_id": line.task_run_id,
        "timestamp": iso_date(line.at),
    }
