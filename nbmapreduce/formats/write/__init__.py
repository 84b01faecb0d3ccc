"""Writing a dataset as a folder of part files."""
