"""The terminal UI, built with Textual. It draws what `replaytrace.query` finds, and runs slow queries as jobs."""
