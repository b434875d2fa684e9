"""Triggers that watch the outside world, and the API with which they and plugins are written."""

from streams.tasks.triggers import http, kafka, postgresql, s3  # noqa: F401  (they install their types)
from streams.tasks.triggers.plugin import TriggerContext, trigger

__all__ = ["TriggerContext", "trigger"]
