"""The web page that the monitor serves."""
