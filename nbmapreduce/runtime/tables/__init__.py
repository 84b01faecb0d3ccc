"""The tasks' share of the verbs for tables. Each function takes a partition's batches."""
