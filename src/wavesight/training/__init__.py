"""Data sets, training, evaluation, networks and compression."""
