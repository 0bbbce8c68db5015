"""Golden recordings: replaying them against today's sources, and comparing what can be observed."""
