"""Web pages that need no server, network or install: a failure that can be stepped through, and `stats`."""
