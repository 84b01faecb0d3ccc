"""A task's side: loading what was captured."""
