"""`mr.check`, which tests an exercise's job."""
