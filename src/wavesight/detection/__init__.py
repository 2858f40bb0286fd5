"""Detectors, which turn frames into window fields and events, and the link baseline that they share."""
