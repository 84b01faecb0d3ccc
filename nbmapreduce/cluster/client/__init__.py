"""A notebook's side of a cluster: its connection, and its picture of its jobs."""
