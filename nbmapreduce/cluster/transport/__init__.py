"""How a cluster's processes reach each other, and what they send."""
