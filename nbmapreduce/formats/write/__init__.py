"""Writing a dataset as one file, or as a folder of parts."""
