"""From a function's syntax tree to the small language of `compiler.tree`."""
