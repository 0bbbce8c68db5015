"""The simulated file system of a fork. Start with `simulator.py`."""
