"""A module for each source of input, with its record, replay and fork sides together."""
