"""Saved indexes: writing, looking up and querying."""
