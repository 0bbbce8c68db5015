"""Shrinks an input, by forks, to the smallest that fails in the same way."""
