"""Starts traced processes: record, replay, fork, eval."""
