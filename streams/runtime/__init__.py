"""Runs agents on a log, exactly once. Knows nothing of workflows."""
