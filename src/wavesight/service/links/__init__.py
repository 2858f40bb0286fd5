"""Live links and the zones that they cover."""
