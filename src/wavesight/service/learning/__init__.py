"""What the monitor learns about each link: its baseline, its samples and its adapted model."""
