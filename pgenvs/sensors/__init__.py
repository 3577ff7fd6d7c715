"""Cameras, lidar and stacked measurements, for a batch of lanes."""
