"""Headrace: runs Kestra flows as a Kafka stream processor."""
