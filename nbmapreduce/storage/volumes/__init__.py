"""Volumes, which hold immutable files in a folder or an object store."""
