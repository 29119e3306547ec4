"""Spike-and-slab posteriors that score whole models by their exact evidence."""
