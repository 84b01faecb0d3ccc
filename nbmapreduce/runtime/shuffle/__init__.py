"""Both sides of a shuffle: write, combine, group, sort, join and spill."""
