"""What the layers hand each other: stages, tasks, events and frames."""
