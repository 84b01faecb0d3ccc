"""Surveying, scrubbing, healing and garbage collection."""
