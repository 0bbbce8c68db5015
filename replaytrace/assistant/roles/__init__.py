"""The parts of a diagnosis. Each has one job, and can be run and tested alone."""
