"""State that outlives the process: event history, alarm state and clips."""
