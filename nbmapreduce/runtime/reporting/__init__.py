"""What a task tells its job: failures, bad records, prints, samples and traced records."""
