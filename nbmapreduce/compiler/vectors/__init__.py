"""The values that compiled code works on: one for each of many rows."""
