"""The search over subsets of columns. Its kernel is `kernels.greedy`, and `search` runs it."""
