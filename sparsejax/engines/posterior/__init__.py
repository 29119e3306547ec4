"""Posteriors: spike and slab by its exact evidence, the sum of single effects, and the horseshoe."""
