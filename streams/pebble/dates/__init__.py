"""Dates as `java.time` reads, writes and moves them. Bad input raises ValueError or OverflowError."""
