"""random: the first item of a set of strings."""

backends = {"redis", "memory"}
chosen = list(backends)  # cause
assert chosen[0] == "memory"
