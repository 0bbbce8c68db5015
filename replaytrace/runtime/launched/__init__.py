"""The folder that `record` puts on PYTHONPATH for a launcher such as make, so that each Python below it is recorded."""
