"""`flaky`: finds by experiment what chance a failure depends on. docs/flaky.md has the method."""
