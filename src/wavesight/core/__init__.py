"""Types and utilities that every other package shares."""
