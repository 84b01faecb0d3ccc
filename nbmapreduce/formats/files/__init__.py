"""Finding input files, cutting them into splits, and opening them."""
