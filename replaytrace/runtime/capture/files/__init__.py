"""Files, folders, pipes and the terminal."""
