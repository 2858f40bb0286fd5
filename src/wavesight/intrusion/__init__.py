"""Intrusion detection (Wi-IntruNet): the A-ACF network and the alarm rule."""
