"""Joint recognition of activity and location."""
