"""Model calls, tool calls, HTTP, SQL and subprocesses in order, decoded from a recording's inputs."""
