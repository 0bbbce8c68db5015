"""Plays PostgreSQL and Redis servers for a fork, by the commands that it gives and not by their bytes."""
