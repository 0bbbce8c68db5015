"""The replay server, which lets a rerun begin at a checkpoint instead of at the start."""
