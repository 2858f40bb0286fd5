"""Physical scenes with ground truth."""
