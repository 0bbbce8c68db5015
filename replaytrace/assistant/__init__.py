"""A model that works with the engine as its tools, and whose claims are checked against the recording."""
