"""Conditions on a program's calls, stated in a file of their own and tested against a recording."""
