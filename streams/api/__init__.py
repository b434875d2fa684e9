"""Kestra's HTTP API, and the health and metrics that every role serves."""
