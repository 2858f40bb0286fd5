"""Capture formats and transports."""
