"""Running the scheduling rules on snapshots of the master's relations."""
