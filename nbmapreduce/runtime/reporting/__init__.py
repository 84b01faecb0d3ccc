"""What a task tells its job: failures, prints and traced records."""
