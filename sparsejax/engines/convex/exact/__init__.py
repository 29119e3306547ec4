"""Exact steps on a small support. They need concrete arrays.

First-order steps crawl along the directions that collinear columns hardly constrain, and these do not. Each
is a solve on a few columns, in NumPy and float64. `path` says when they are taken, and certifies the answers.
"""
