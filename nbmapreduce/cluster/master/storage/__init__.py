"""The master's part in storage: where chunks are, and their upkeep."""
