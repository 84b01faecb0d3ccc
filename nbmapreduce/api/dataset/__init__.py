"""The Dataset: its readers, transformations and actions."""
