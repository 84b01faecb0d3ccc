"""Copying records, so that each function owns what it receives."""
