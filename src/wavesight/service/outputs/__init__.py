"""Destinations of events and states, such as MQTT and webhooks."""
