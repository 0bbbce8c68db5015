"""A module for each source of input, which records that input and replays it."""
