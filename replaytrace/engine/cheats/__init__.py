"""Finds the ways in which an edit can hide a failure instead of fixing it, and reports each as a doubt."""
