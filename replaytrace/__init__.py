"""A record-and-replay debugger for Python."""
