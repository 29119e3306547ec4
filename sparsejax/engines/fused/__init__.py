"""Total variation on a chain of columns: exact for a signal, and as a penalty for `convex`."""
