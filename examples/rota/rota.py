"""Chooses who is on call."""


def on_call(engineers, away):
    available = set(engineers) - set(away)
    first = next(iter(available))
    return first
