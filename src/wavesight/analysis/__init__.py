"""The one streaming pipeline from packets to windows, events and intrusions."""
