"""The master's status page."""
