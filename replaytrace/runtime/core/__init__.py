"""What every part of the runtime builds on: the journal, the session, the scheduler, descriptors and hooks."""
