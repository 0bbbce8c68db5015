"""Lets a model investigate a recording through tools, and checks the model's claims against the recording.

`conversation` serves `ask` and the TUI, `diagnose` serves the command of that name, and `tools` serves both and MCP.
"""
