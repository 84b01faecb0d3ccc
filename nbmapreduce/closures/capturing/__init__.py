"""The notebook's side: pickling a function with all that it refers to."""
