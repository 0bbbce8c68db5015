"""The shapes of the data that the runtime and its readers exchange. This package imports no other."""
