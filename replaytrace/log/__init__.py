"""The recording format: read, write, verify, upgrade."""
