"""Device-free positioning from the RSSI between fixed radios."""
