"""The trial that refuses a merge or combiner whose answer would depend on the partitions."""
