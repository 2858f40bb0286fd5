"""Odometry and floor plans from traces (RIM and EZMap)."""
