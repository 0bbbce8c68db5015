"""Where a value came from: a dynamic backward slice, read from the log and the recorded sources."""
