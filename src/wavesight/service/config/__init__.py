"""The settings of the monitor, and the file that stores them."""
