"""Local modules, which travel as source."""
