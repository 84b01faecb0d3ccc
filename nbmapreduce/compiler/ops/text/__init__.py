"""Ops on text: its methods, positions in it, numbers as text, CSV and regular expressions."""
