"""All that runs inside the traced process. It loads no third-party package."""
