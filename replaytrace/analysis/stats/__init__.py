"""Trends over the kept recordings: tests, failures, fixes and agents."""
