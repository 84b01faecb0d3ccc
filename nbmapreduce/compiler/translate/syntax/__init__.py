"""Passes over a function's syntax tree, before it is translated."""
