"""The search over subsets of columns. Its kernel is `greedy_scoring`, and `search` runs it."""
