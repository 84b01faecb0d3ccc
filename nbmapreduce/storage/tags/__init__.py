"""Tags: their versions, and the leases that protect chunks in use."""
