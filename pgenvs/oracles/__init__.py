"""Exact answers, as pure functions of a plant and a controller."""
