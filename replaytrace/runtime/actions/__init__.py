"""Code that inspects or changes a replay from inside."""
