"""Hadoop Streaming jobs: their flags and properties, as Datasets of lines."""
