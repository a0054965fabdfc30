"""Neural networks and their shared training loop."""
