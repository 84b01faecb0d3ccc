"""Saving and loading datasets and indexes, and `mr.store()`."""
