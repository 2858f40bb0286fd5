"""The MQTT output, which presents the monitor to Home Assistant."""
