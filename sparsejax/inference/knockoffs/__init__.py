"""Gaussian knockoffs: the copies of X, and the filter that compares X with them."""
