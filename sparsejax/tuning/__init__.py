"""Choosing a point on a path, for any solver. Private."""
