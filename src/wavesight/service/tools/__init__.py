"""Commands that read a live source without a monitor: `doctor` and `record`."""
