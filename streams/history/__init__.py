"""Executions and their logs, in SQL: written from the journal by the indexer, and searched by people."""

from streams.history.errors import BadDatabase, BadQuery, HistoryUnavailable
from streams.history.filters import Filter
from streams.history.reading import History, Logged, Page, Stored

__all__ = ["BadDatabase", "BadQuery", "Filter", "History", "HistoryUnavailable", "Logged", "Page", "Stored"]
