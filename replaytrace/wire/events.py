"""The kinds of event in a log. The kind is the first field of an event (see docs/format.md)."""

INPUT, SWITCH, SIGNAL, COLLECT, ANNOTATION = range(5)
