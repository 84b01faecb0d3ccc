"""Running a translated step on whole batches."""
