"""Answers drawn from recordings and experiments."""
