"""Jobs that compute a result and then render it."""
