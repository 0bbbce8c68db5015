"""What the terminal UI shows and where its keys lead, with no Textual in it."""
